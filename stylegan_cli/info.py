"""`stylegan info`."""

import contextlib
import sys
from pathlib import Path
from typing import Any

import click

from stylegan.choices import TRANSFORMS
from stylegan_cli import flags
from stylegan_cli.common import HELP, Command, echo_table, parse_path, parse_size


@click.command(cls=Command, context_settings=HELP)
@click.argument("path")
@click.option(
    "--sheet", type=parse_path, metavar="FILE", help="Save the pictures, as training will see them, in a grid."
)
@click.option("--resolution", type=parse_size, metavar="WxH", help="As in train.py, which then finds the work done.")
@click.option("--transform", type=click.Choice(TRANSFORMS), default="center-crop", help="As in train.py.")
@click.option("--channels", type=int, help="As in train.py.")
@flags.reading
@click.option("--all", "everything", is_flag=True, help="Cut no list short.")
@flags.model_flags
def info(path: str, everything: bool, sheet: Path | None, **reading: Any) -> None:
    """Tell what a model file or a run holds, or what training would make of a dataset.

    \b
    stylegan info photos/ --resolution=256 --sheet=sheet.png
    """
    if rows := _model_or_run(path):
        if sheet:
            raise click.UsageError(f"--sheet shows a dataset, and {path} is none. generate.py --grid draws samples.")
        echo_table(rows)
        return

    from stylegan.data._sheet import save_sheet
    from stylegan.data.image_folder import ImageFolderDataset
    from stylegan.data.survey import check_side

    check_side(reading["resolution"])
    use_labels = bool(reading["labels"] or reading["label_columns"])  # Then a fault in them is an error.
    dataset = ImageFolderDataset(path, resize=True, bits=None, use_labels=use_labels, **reading)
    with contextlib.closing(dataset):
        report, rows = dataset.report(thorough=True), {"Usable": f"{len(dataset):,} pictures"}
        if sheet:
            sheet.parent.mkdir(parents=True, exist_ok=True)
            rows["Sheet"] = f"{sheet}, with {save_sheet(dataset, sheet):,} of them"
    most = [sys.maxsize] if everything else []
    echo_table(report.summary(*most) | rows, report.notes(*most))


def _model_or_run(path: str) -> dict[str, str]:
    from stylegan._run_summary import describe_run, runs_in
    from stylegan.data.sources.trees import Folder
    from stylegan.formats.description import describe, is_model
    from stylegan.formats.snapshot import read_snapshot

    def model(source: str) -> dict[str, str]:
        return describe(read_snapshot(source, needs_discriminator=False), source)

    if is_model(path):
        return model(path)
    folder = Path(path).expanduser()
    # Runs may also have been started inside their data.
    if not (runs := runs_in(path)) or (runs[0].path != folder and Folder(path, folder).names):
        return {}
    rows = {"Runs": f"{len(runs)}, of which this is the newest"} if len(runs) > 1 else {}
    rows |= describe_run(runs[-1])
    return rows | (model(str(runs[-1].latest)) if runs[-1].latest else {})
