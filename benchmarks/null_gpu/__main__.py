"""Runs Python on the null GPU: python -m benchmarks.null_gpu [--megabytes=N] train.py --cfg=demo"""

import os
import sys
from typing import Any

import click

from benchmarks.null_gpu import Card, build


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.option("--megabytes", default=Card().megabytes, show_default=True, help="Each card's memory.")
@click.option("--capability", default=Card().capability, show_default=True, help="Its architecture: 75 for sm_75.")
@click.argument("arguments", nargs=-1, required=True, type=click.UNPROCESSED)
def main(arguments: tuple[str, ...], **card: Any) -> None:
    if not build.headers():
        raise click.ClickException(f"The null GPU needs {build.NEEDS}.")
    os.execve(sys.executable, [sys.executable, *arguments], os.environ | Card(**card).environment())


main()
