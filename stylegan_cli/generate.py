"""`stylegan generate`."""

import itertools
from pathlib import Path
from typing import Any

import click

from stylegan.choices import DIRECTION_METHODS, IMAGE_FORMATS
from stylegan_cli import flags
from stylegan_cli.common import (
    HELP,
    Command,
    Count,
    count_of,
    known_class,
    make_outdir,
    parse_edit,
    parse_number,
    parse_ranges,
    parse_vec2,
    progress_bar,
    warn,
)


@click.command(cls=Command, context_settings=HELP | {"show_default": True})
@flags.network
@click.option("--seeds", type=parse_ranges, metavar="LIST", help="One picture for each, such as 0,1,4-6.")
@flags.outdir
@click.option("--grid", is_flag=True, help="Also put all pictures side by side in grid.png.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(IMAGE_FORMATS),
    default="png",
    help="png16 and npy keep more than 8 bits, in the units of the training data.",
)
@flags.truncation
@flags.class_choice
@flags.noise_mode
@click.option(
    "--translate", type=parse_vec2, metavar="X,Y", default="0,0", help="StyleGAN3: image widths right and down."
)
@click.option("--rotate", type=parse_number, metavar="DEGREES", default=0.0, help="StyleGAN3: anticlockwise.")
@click.option("--projected-w", metavar="FILE", help="Draw the points of W in this .npz, .npy or .pt instead of seeds.")
@click.option(
    "--edit",
    "edits",
    type=parse_edit,
    metavar="EDIT",
    multiple=True,
    help="Move along a direction in W: pca0:2, smile.npy:2, or sefa3:-1.5:0-4 for some styles only.",
)
@click.option("--batch", type=Count(), help="Pictures made at once. Follows the resolution.")
@flags.computing
@flags.model_flags
def generate(
    network: str,
    seeds: list[range] | None,
    outdir: Path,
    grid: bool,
    truncation_psi: float,
    class_idx: str | None,
    projected_w: str | None,
    edits: tuple[Any, ...],
    device: str,
    precision: str,
    kind: str = "png",
    **rendering: Any,
) -> None:
    """Make pictures with a trained network. A seed gives the same picture as in NVIDIA's code.

    \b
    python generate.py --network=network-snapshot-000100.pkl --seeds=0-15 --outdir=out --grid
    """
    if seeds is None and projected_w is None:
        raise click.UsageError("Give --seeds, such as --seeds=0-15, or --projected-w.")

    import stylegan
    from stylegan import _deep_images
    from stylegan._limits import check_grid
    from stylegan._shapes import image_shape
    from stylegan.formats.projected import read_direction, read_points
    from stylegan.tools.sampling import can_move

    G = stylegan.load(network, device)
    if not can_move(G) and (rendering["rotate"] or any(rendering["translate"])):
        warn("--translate and --rotate are ignored: only StyleGAN3 can move its pictures.")
        del rendering["rotate"], rendering["translate"]
    window, suffix = _deep_images.value_range(G), kind.removesuffix("16")
    rendering["data_units"] = kind != "png"
    if kind == "png16" and not _deep_images.fits_png16(window):
        click.echo("Note: the data's {:g} to {:g} become 0 to 65535. --format=npy keeps its units.".format(*window))
    if edits:
        moves = [(way if way in DIRECTION_METHODS else read_direction(way, G), *rest) for way, *rest in edits]
        rendering["offset"] = stylegan.edit_offset(G, itertools.starmap(stylegan.Edit, moves))
    if projected_w is not None:
        if seeds is not None or truncation_psi != 1 or class_idx is not None:
            warn("--seeds, --trunc and --class are ignored with --projected-w.")
        ws = read_points(projected_w, G)
        count, names = len(ws), (f"proj{index:02d}.{suffix}" for index in range(len(ws)))
        pictures = stylegan.synthesize(G, ws, **rendering)
    else:
        ranges = seeds or []
        count, names = count_of(ranges), (f"seed{seed:04d}.{suffix}" for seed in itertools.chain(*ranges))
        pictures = stylegan.generate(
            G, itertools.chain(*ranges), truncation_psi=truncation_psi, class_idx=known_class(G, class_idx), **rendering
        )
    if grid:
        check_grid(count, image_shape(G), "Draw fewer, or leave out --grid.")

    make_outdir(outdir)
    cells = []
    with stylegan.use_precision(precision):
        for name, pixels in zip(progress_bar(names, count), pictures, strict=True):
            if kind == "png16":
                _deep_images.save_png16(pixels, window, outdir / name)
            elif kind == "npy":
                _deep_images.save_npy(pixels, outdir / name)
            else:
                stylegan.save_image(pixels, outdir / name)
            if grid:
                cells.append(pixels if kind == "png" else _deep_images.to_bytes(pixels, window))
    click.echo(f"Wrote {count} pictures to {outdir}" if count > 1 else f"Wrote {outdir / name}")
    if grid:
        stylegan.save_image(stylegan.tile(cells), outdir / "grid.png")
        click.echo(f"The grid is {outdir / 'grid.png'}")
