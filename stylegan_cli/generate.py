"""`stylegan generate`."""

from pathlib import Path
from typing import Any

import click

from dnnlib.errors import UserError
from stylegan.choices import NOISE_MODES, PRECISIONS
from stylegan_cli.common import HELP, Command, model_flags, parse_number, parse_path, parse_range, parse_vec2


@click.command(cls=Command, context_settings=HELP | {"show_default": True})
@click.option("--network", metavar="FILE", required=True, help="A model file: a path, a URL or a published name.")
@click.option("--seeds", type=parse_range, metavar="LIST", help="One picture for each, such as 0,1,4-6.")
@click.option("--outdir", type=parse_path, metavar="DIR", required=True, help="Where the pictures go.")
@click.option("--grid", is_flag=True, help="Also put all pictures side by side in grid.png.")
@click.option("--trunc", type=parse_number, metavar="FLOAT", default=1.0, help="Below 1 trades variety for quality.")
@click.option("--class", "class_idx", metavar="CLASS", help="A conditional network's class, by name or number.")
@click.option("--noise-mode", type=click.Choice(NOISE_MODES), default="const", help="StyleGAN2's fine detail.")
@click.option(
    "--translate", type=parse_vec2, metavar="X,Y", default="0,0", help="StyleGAN3: image widths right and down."
)
@click.option("--rotate", type=parse_number, metavar="DEGREES", default=0.0, help="StyleGAN3: anticlockwise.")
@click.option("--projected-w", metavar="FILE", help="Draw the w in this .npz file instead of seeds.")
@click.option("--batch", type=click.IntRange(min=1), help="Pictures made at once. Follows the resolution.")
@click.option("--device", default="auto", help="auto, cpu, cuda or mps.")
@click.option("--precision", type=click.Choice(PRECISIONS), default="auto", help="auto is fp16 on CUDA, else fp32.")
@model_flags
def generate(
    network: str,
    seeds: list[int] | None,
    outdir: Path,
    grid: bool,
    trunc: float,
    class_idx: str | None,
    projected_w: str | None,
    device: str,
    precision: str,
    **rendering: Any,
) -> None:
    """Make pictures with a trained network. A seed gives the same picture as in NVIDIA's code.

    \b
    python generate.py --network=network-snapshot-000100.pkl --seeds=0-15 --outdir=out --grid
    """
    if seeds is None and projected_w is None:
        raise click.UsageError("Give --seeds, such as --seeds=0-15, or --projected-w.")

    import numpy as np
    from tqdm import tqdm

    import stylegan
    from stylegan.formats.projected import read_projected_w
    from stylegan.sampling import can_move

    G = stylegan.load(network, device)
    if not can_move(G) and (rendering["rotate"] or any(rendering["translate"])):
        _warn("--translate and --rotate are ignored: only StyleGAN3 can move its pictures.")
        del rendering["rotate"], rendering["translate"]
    if projected_w is not None:
        if seeds is not None or trunc != 1 or class_idx is not None:
            _warn("--seeds, --trunc and --class are ignored with --projected-w.")
        ws = read_projected_w(projected_w)
        names = [f"proj{index:02d}.png" for index in range(len(ws))]
        pictures = stylegan.synthesize(G, ws, **rendering)
    else:
        if class_idx is not None and G.c_dim == 0:
            _warn("--class is ignored: this network has no classes.")
            class_idx = None
        names = [f"seed{seed:04d}.png" for seed in seeds or ()]
        pictures = stylegan.generate(G, seeds or (), truncation_psi=trunc, class_idx=class_idx, **rendering)

    try:
        outdir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot create {outdir}: {error.strerror}. Choose another --outdir.") from error
    cells = []
    with stylegan.use_precision(precision):
        for name, pixels in zip(tqdm(names, unit="image", leave=False, disable=None), pictures, strict=True):
            stylegan.save_image(pixels, outdir / name)
            if grid:
                cells.append(pixels)
    click.echo(f"Wrote {len(names)} pictures to {outdir}" if len(names) > 1 else f"Wrote {outdir / names[0]}")
    if grid:
        stylegan.save_image(stylegan.tile(np.stack(cells)), outdir / "grid.png")
        click.echo(f"The grid is {outdir / 'grid.png'}")


def _warn(message: str) -> None:
    click.echo(f"Warning: {message}", err=True)
