"""`stylegan dataset`."""

from typing import Any

import click

from stylegan.choices import TRANSFORMS
from stylegan_cli import flags
from stylegan_cli.common import HELP, Command, echo_table, parse_size
from training.config.settings import RULES

_COUNT = click.IntRange(min=1)


@click.command(cls=Command, context_settings=HELP)
@click.option("--source", metavar="PATH", required=True, help="The images: anything that training takes as --data.")
@click.option(
    "--dest", metavar="PATH", required=True, help="The dataset to write: a .zip file, or a folder that is new or empty."
)
@click.option(
    "--resolution",
    type=parse_size,
    metavar="WxH",
    help="The size to write, such as 256 or 640x384. The default depends on the images.",
)
@click.option(
    "--width", type=_COUNT, help="The width. With --height, this is how stylegan2-ada-pytorch gives the resolution."
)
@click.option("--height", type=_COUNT, help="The height that goes with --width.")
@click.option(
    "--transform",
    type=click.Choice(TRANSFORMS),
    help="How images are brought to that size.  [default: stretch with a resolution, center-crop without]",
)
@click.option(
    "--resize-filter",
    type=click.Choice(["box", "lanczos"]),
    default="lanczos",
    show_default=True,
    help="The filter for resizing.",
)
@click.option("--channels", type=int, help=RULES["channels"].help)
@flags.reading
@click.option("--max-images", type=_COUNT, help="Take only the first so many images.")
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
    """Write images as a prepared dataset, which NVIDIA's code reads too.

    Training does not need this step.

    \b
    stylegan dataset --source=photos/ --dest=photos.zip --resolution=256 --transform=center-crop
    """
    if side := width or height:
        if resolution:
            raise click.UsageError("Give --resolution, or --width and --height, but not both.")
        resolution = width or side, height or side

    from stylegan.data.export import export_dataset

    report = export_dataset(source, dest, size=resolution, use_labels=not no_labels, **options)
    echo_table(report.summary(), report.notes())
    click.echo(f"Wrote {report.findings.count:,} images to {dest}")
