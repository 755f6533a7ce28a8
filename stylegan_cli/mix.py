"""`stylegan mix`."""

from pathlib import Path
from typing import Any

import click

from stylegan_cli import flags
from stylegan_cli.common import (
    HELP,
    Command,
    effective_noise,
    known_class,
    make_outdir,
    parse_range,
    progress_bar,
    warn,
)


@click.command(cls=Command, context_settings=HELP | {"show_default": True})
@flags.network
@click.option("--rows", type=parse_range, metavar="LIST", help="The seeds of the rows, such as 1-4.")
@click.option("--cols", type=parse_range, metavar="LIST", help="The seeds of the columns, such as 5-9.")
@click.option(
    "--row-w", metavar="FILE", multiple=True, help="Use the latents w in this file as rows. Give it once for each file."
)
@click.option(
    "--col-w",
    metavar="FILE",
    multiple=True,
    help="Use the latents w in this file as columns. Give it once for each file.",
)
@click.option(
    "--styles",
    type=parse_range,
    metavar="LIST",
    help="The layers that take the column's style; 0 is the coarsest.  [default: 0-6, or half of a small network]",
)
@flags.outdir
@flags.truncation
@flags.class_choice
@flags.noise_mode
@flags.noise_seed
@flags.computing
@flags.model_flags
def mix(
    network: str,
    rows: list[Any] | None,
    cols: list[Any] | None,
    outdir: Path,
    class_idx: str | None,
    device: str,
    row_w: tuple[str, ...] = (),
    col_w: tuple[str, ...] = (),
    **options: Any,
) -> None:
    """Make a style-mixing grid: each row's image, with some styles taken from each column's.

    \b
    stylegan mix --network=network-snapshot-000100.pkl --rows=1-4 --cols=5-9 --styles=0-3 --outdir=out
    """
    if not ((rows or row_w) and (cols or col_w)):
        raise click.UsageError("Give --rows or --row-w, and --cols or --col-w, such as --rows=1-4 --cols=5-9.")

    import stylegan
    from stylegan._limits import check_grid
    from stylegan._shapes import image_shape
    from stylegan.formats.projected import read_points
    from stylegan.formats.snapshot import file_of
    from stylegan.tools._image_files import model_name
    from stylegan.tools.mixing import pairs_of

    G, pictures = stylegan.load(source := file_of(network), device), {}
    if not (rows or cols) and (options["truncation_psi"] != 1 or class_idx is not None):
        warn("--trunc and --class are ignored: they apply to seeds, and there are none.")
    left, top = ([w for file in files for w in read_points(file, G)] for files in (row_w, col_w))
    options["points"] = {f"proj{index:02d}": w for index, w in enumerate(left + top)}
    names = list(options["points"])
    rows, cols = [*names[: len(left)], *(rows or ())], [*names[len(left) :], *(cols or ())]
    options |= effective_noise(G, options.pop("noise_mode"), options.pop("noise_seed", None))
    check_grid((len(rows) + 1) * (len(cols) + 1), image_shape(G), "Give fewer --rows or --cols.")
    record = {"Model": model_name(source)}
    with stylegan.use_precision(options.pop("precision")):
        mixtures = stylegan.mix_styles(G, rows, cols, class_idx=known_class(G, class_idx), **options)
        make_outdir(outdir)
        for (row, column), pixels in progress_bar(mixtures, len(pairs_of(rows, cols))):
            stylegan.save_image(
                pixels, outdir / f"{row}-{column}.png", record | {"Seed": str(row), "Mixed with": str(column)}
            )
            pictures[row, column] = pixels
    stylegan.save_image(stylegan.mixing_grid(pictures, rows, cols), outdir / "grid.png")
    click.echo(f"Wrote {len(pictures)} images to {outdir}. The grid is {outdir / 'grid.png'}")
