"""`stylegan mix`."""

from pathlib import Path
from typing import Any

import click

from stylegan_cli import flags
from stylegan_cli.common import HELP, Command, known_class, make_outdir, parse_range, progress_bar


@click.command(cls=Command, context_settings=HELP | {"show_default": True})
@flags.network
@click.option("--rows", type=parse_range, metavar="LIST", required=True, help="Seeds down the left.")
@click.option("--cols", type=parse_range, metavar="LIST", required=True, help="Seeds along the top.")
@click.option(
    "--styles",
    type=parse_range,
    metavar="LIST",
    help="What the columns give; 0 is coarsest.  [default: 0-6, or half of a small network's]",
)
@flags.outdir
@flags.truncation
@flags.class_choice
@flags.noise_mode
@flags.computing
@flags.model_flags
def mix(
    network: str, rows: list[int], cols: list[int], outdir: Path, class_idx: str | None, device: str, **options: Any
) -> None:
    """Draw each row's seed with some styles of each column's seed.

    \b
    python style_mixing.py --network=network-snapshot-000100.pkl --rows=1-4 --cols=5-9 --styles=0-3 --outdir=out
    """
    import stylegan
    from stylegan._limits import check_grid
    from stylegan._shapes import image_shape
    from stylegan.tools.mixing import pairs_of

    G, pictures = stylegan.load(network, device), {}
    check_grid((len(rows) + 1) * (len(cols) + 1), image_shape(G), "Give fewer --rows or --cols.")
    with stylegan.use_precision(options.pop("precision")):
        mixtures = stylegan.mix_styles(G, rows, cols, class_idx=known_class(G, class_idx), **options)
        make_outdir(outdir)
        for (row, column), pixels in progress_bar(mixtures, len(pairs_of(rows, cols))):
            stylegan.save_image(pixels, outdir / f"{row}-{column}.png")
            pictures[row, column] = pixels
    stylegan.save_image(stylegan.mixing_grid(pictures, rows, cols), outdir / "grid.png")
    click.echo(f"Wrote {len(pictures)} pictures to {outdir}. The grid is {outdir / 'grid.png'}")
