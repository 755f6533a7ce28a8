"""`stylegan convert` and `stylegan export`: one job, under the reference's flags and under ours."""

from pathlib import Path

import click

from stylegan_cli import flags
from stylegan_cli.common import HELP, Command, parse_path


@click.command(cls=Command, context_settings=HELP)
@click.option("--source", metavar="FILE", required=True, help="Any model file: a path, a URL or a published name.")
@click.option("--dest", type=parse_path, metavar="FILE", required=True, help="The .pkl to write.")
@click.option(
    "--force-fp16", type=bool, metavar="BOOL", default=False, help="Allow half precision at high resolutions."
)
@flags.model_flags
def convert(source: str, dest: Path, force_fp16: bool) -> None:
    """Save any model file as a snapshot, without the code that was embedded in it."""
    from stylegan.formats.snapshot import SUFFIXES, export_snapshot, read_snapshot, write_snapshot

    write = export_snapshot if dest.suffix.lower() in SUFFIXES else write_snapshot
    write(dest, read_snapshot(source, force_fp16))
    click.echo(f"Wrote {dest}")


@click.command(cls=Command, context_settings=HELP)
@flags.network
@click.option(
    "--dest",
    type=parse_path,
    metavar="FILE",
    required=True,
    help="A .pkl, a .safetensors, an .onnx, or a .pt for rosinality's code.",
)
@flags.truncation
@flags.model_flags
def export(network: str, dest: Path, truncation_psi: float) -> None:
    """Save a model in the format that the name of --dest asks for."""
    from stylegan.formats.snapshot import check_suffix, export_snapshot, read_snapshot

    is_whole = check_suffix(dest) != ".onnx"
    export_snapshot(dest, read_snapshot(network, needs_discriminator=is_whole), truncation_psi)
    click.echo(f"Wrote {dest}")
