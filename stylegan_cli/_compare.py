"""`stylegan compare`."""

from pathlib import Path
from typing import Any

import click

from stylegan_cli import flags
from stylegan_cli.common import HELP, Command, parse_path, parse_range


@click.command(cls=Command, context_settings=HELP | {"show_default": True})
@click.argument("sources", nargs=-1, required=True, metavar="RUN...")
@click.option(
    "--outdir",
    type=parse_path,
    metavar="DIR",
    default="comparison",
    help="The folder for the table, the curves and the samples.",
)
@click.option("--seeds", type=parse_range, metavar="LIST", default="0-9", help="The seeds to draw with each run.")
@click.option("--by", type=click.Choice(["kimg", "hours"]), default="kimg", help="What the curves are plotted against.")
@flags.truncation
@flags.class_choice
@flags.computing
@flags.model_flags
def compare(sources: tuple[str, ...], outdir: Path, precision: str, **options: Any) -> None:
    """Compare training runs: their differing settings, best scores, curves and samples.

    A folder of runs stands for all the runs in it. RUN:best samples from a run's best snapshot instead of its newest.

    \b
    stylegan compare training-runs
    stylegan compare training-runs/00003-faces:best training-runs/00007-faces:best --by=hours
    """
    import stylegan

    with stylegan.use_precision(precision):
        comparison = stylegan.compare(sources, **options)
    click.echo(comparison)
    click.echo(f"\nWrote {', '.join(map(str, comparison.save(outdir)))}")
