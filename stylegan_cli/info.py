"""`stylegan info`."""

import contextlib
import sys
from typing import Any

import click

from stylegan.choices import TRANSFORMS
from stylegan_cli.common import HELP, Command, echo_table, parse_size
from stylegan_cli.flags import model_flags


@click.command(cls=Command, context_settings=HELP)
@click.argument("path")
@click.option("--resolution", type=parse_size, metavar="WxH", help="As in train.py, which then finds the work done.")
@click.option("--transform", type=click.Choice(TRANSFORMS), default="center-crop", help="As in train.py.")
@click.option("--channels", type=int, help="As in train.py.")
@click.option("--all", "everything", is_flag=True, help="Cut no list short.")
@model_flags
def info(path: str, everything: bool, **reading: Any) -> None:
    """Tell what a model file holds, or what training would make of a dataset."""
    from stylegan.data.image_folder import ImageFolderDataset
    from stylegan.data.survey import check_side
    from stylegan.formats.description import describe, is_model
    from stylegan.formats.snapshot import read_snapshot

    if is_model(path):
        echo_table(describe(read_snapshot(path, needs_discriminator=False), path))
        return
    check_side(reading["resolution"])
    with contextlib.closing(ImageFolderDataset(path, resize=True, **reading)) as dataset:
        report = dataset.report()
    most = [sys.maxsize] if everything else []
    echo_table(report.summary(*most) | {"Usable": f"{len(dataset):,} pictures"}, report.notes(*most))
