"""`stylegan blend`."""

from pathlib import Path

import click

from dnnlib._shell import flag
from stylegan_cli import flags
from stylegan_cli.common import HELP, Between, Command, Count, parse_path, refuse_overwriting


@click.command(cls=Command, context_settings=HELP)
@click.argument("sources", nargs=2, metavar="A B")
@click.option(
    "--dest", type=parse_path, metavar="FILE", required=True, help="The model file to write: a .pkl or a .safetensors."
)
@click.option("--from", "side", type=Count(), metavar="SIDE", help="Take B's layers from this resolution up.")
@click.option(
    "--share",
    type=Between(0, 1),
    help="The weight of B in the layers that are blended.  [default: 1 with --from, else 0.5]",
)
@flags.model_flags
def blend(sources: tuple[str, str], dest: Path, side: int | None, share: float | None) -> None:
    """Blend two models, one of which was fine-tuned from the other.

    \b
    stylegan blend photos.pkl cartoons.pkl --from=32 --dest=shapes-of-photos.pkl
    stylegan blend photos.pkl cartoons.pkl --share=0.3 --dest=mostly-photos.pkl
    """
    import stylegan
    from stylegan.formats.snapshot import check_suffix, file_of

    check_suffix(dest)
    refuse_overwriting(files := [file_of(source) for source in sources], [dest])
    A, B = map(stylegan.load, files)
    G = stylegan.blend(A, B, from_resolution=side, share=share)
    dest.parent.mkdir(parents=True, exist_ok=True)
    stylegan.export(dest, G)
    click.echo(f"Wrote {dest}. Give it to any command as {flag('network', dest)}")
