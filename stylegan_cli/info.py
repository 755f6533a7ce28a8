"""`stylegan info`."""

import contextlib
import sys
from pathlib import Path
from typing import Any

import click

from stylegan.choices import TRANSFORMS
from stylegan_cli import flags
from stylegan_cli.common import HELP, Command, echo_table, parse_path, parse_size
from training._commands import command, in_users_form
from training.config.settings import RULES


@click.command(cls=Command, context_settings=HELP)
@click.argument("path")
@click.option("--sheet", type=parse_path, metavar="FILE", help="Save a grid of the images, as training will see them.")
@click.option(
    "--resolution",
    type=parse_size,
    metavar="WxH",
    help="The size to read the images at. Training at that size then reuses the prepared images.",
)
@click.option("--transform", type=click.Choice(TRANSFORMS), default="center-crop", help=RULES["transform"].help)
@click.option("--channels", type=int, help=RULES["channels"].help)
@flags.reading
@click.option("--all", "everything", is_flag=True, help="Print every list in full, such as that of the skipped files.")
@flags.model_flags
def info(path: str, everything: bool, sheet: Path | None, **reading: Any) -> None:
    """Describe a model file or a run, or show how training would read a dataset.

    \b
    stylegan info photos/ --resolution=256 --sheet=grid.png
    """
    if rows := _model_or_run(path):
        if sheet:
            raise click.UsageError(
                f"--sheet shows a dataset, and {path} is not one. For samples, use: {command('generate')} --grid"
            )
        echo_table({name: in_users_form(text) if name.startswith("To ") else text for name, text in rows.items()})
        return

    from stylegan.data._sheet import save_sheet
    from stylegan.data.image_folder import ImageFolderDataset
    from stylegan.data.survey import check_side

    check_side(reading["resolution"])
    use_labels = bool(reading["labels"] or reading["label_columns"])  # If so, faulty labels are an error.
    dataset = ImageFolderDataset(path, resize=True, bits=None, use_labels=use_labels, **reading)
    with contextlib.closing(dataset):
        report, rows = dataset.report(thorough=True), {"Usable": f"{len(dataset):,} images"}
        if sheet:
            sheet.parent.mkdir(parents=True, exist_ok=True)
            rows["Sheet"] = f"{sheet}, with {save_sheet(dataset, sheet):,} of them"
    most = [sys.maxsize] if everything else []
    echo_table(report.summary(*most) | rows, report.notes(*most))


def _model_or_run(path: str) -> dict[str, str]:
    """The rows that describe `path`, or none if it is a dataset."""
    from stylegan._run_summary import describe_run, runs_in
    from stylegan.data.sources.trees import Folder
    from stylegan.formats.description import describe, is_model
    from stylegan.formats.snapshot import read_snapshot

    def model(source: str) -> dict[str, str]:
        return describe(read_snapshot(source, needs_discriminator=False), source)

    if is_model(path):
        return model(path)
    folder = Path(path).expanduser()
    # A folder that holds both images and runs is a dataset.
    if not (runs := runs_in(path)) or (runs[0].path != folder and Folder(path, folder).names):
        return {}
    rows = {"Runs": f"{len(runs)}, of which this is the newest"} if len(runs) > 1 else {}
    rows |= describe_run(runs[-1])
    return rows | (model(str(runs[-1].latest)) if runs[-1].latest else {})
