"""`stylegan convert`."""

from pathlib import Path

import click

from stylegan_cli.common import HELP, Command


@click.command(cls=Command, context_settings=HELP)
@click.option("--source", metavar="FILE", required=True, help="A snapshot of either edition: a path or a URL.")
@click.option("--dest", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The .pkl to write.")
@click.option(
    "--force-fp16", type=bool, metavar="BOOL", default=False, help="Allow half precision at high resolutions."
)
def convert(source: str, dest: Path, force_fp16: bool) -> None:
    """Save a snapshot again, without the code that was embedded in it."""
    from stylegan.formats.snapshot import read_snapshot, write_snapshot

    write_snapshot(dest, read_snapshot(source, force_fp16))
    click.echo(f"Wrote {dest}")
