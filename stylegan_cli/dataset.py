"""`stylegan dataset`."""

from typing import Any

import click

from stylegan.choices import TRANSFORMS
from stylegan_cli import flags
from stylegan_cli.common import HELP, Command, echo_table, parse_size

_COUNT = click.IntRange(min=1)


@click.command(cls=Command, context_settings=HELP)
@click.option("--source", metavar="PATH", required=True, help="Anything that train.py takes as --data.")
@click.option("--dest", metavar="PATH", required=True, help="A .zip, or a folder that is new or empty.")
@click.option("--resolution", type=parse_size, metavar="WxH", help="Such as 256 or 640x384. Follows the pictures.")
@click.option("--width", type=_COUNT, help="With --height, the older edition's way to give the resolution.")
@click.option("--height", type=_COUNT)
@click.option(
    "--transform",
    type=click.Choice(TRANSFORMS),
    help="How pictures get that shape. If not given: stretch with a resolution, and center-crop without.",
)
@click.option("--resize-filter", type=click.Choice(["box", "lanczos"]), default="lanczos", show_default=True)
@click.option("--channels", type=int, help="1 for grey, 3 for RGB, 4 to keep transparency. Follows the pictures.")
@flags.reading
@click.option("--max-images", type=_COUNT, help="Take only this many, from the start.")
@click.option("--no-labels", is_flag=True, help="Leave out the labels of dataset.json, a table or class folders.")
def dataset(
    source: str,
    dest: str,
    resolution: tuple[int, int] | None,
    width: int | None,
    height: int | None,
    no_labels: bool,
    **options: Any,
) -> None:
    """Write pictures as a prepared dataset, which NVIDIA's code reads too. Training does not need this step.

    \b
    python dataset_tool.py --source=photos/ --dest=photos.zip --resolution=256 --transform=center-crop
    """
    if side := width or height:
        if resolution:
            raise click.UsageError("Give --resolution, or --width and --height, but not both.")
        resolution = width or side, height or side

    from stylegan.data.export import export_dataset

    report = export_dataset(source, dest, size=resolution, use_labels=not no_labels, **options)
    echo_table(report.summary(), report.notes())
    click.echo(f"Wrote {report.findings.count:,} pictures to {dest}")
