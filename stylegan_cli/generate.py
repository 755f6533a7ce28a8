"""`stylegan generate`."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from stylegan._protocol import Generator
from stylegan.choices import DIRECTION_METHODS, IMAGE_FORMATS
from stylegan_cli import flags
from stylegan_cli.common import (
    HELP,
    Command,
    Count,
    count_of,
    effective_noise,
    known_class,
    make_outdir,
    parse_edit,
    parse_number,
    parse_ranges,
    parse_vec2,
    progress_bar,
    warn,
)

_TOPICS = {
    "Basics": ["network", "seeds", "projected-w", "outdir", "grid", "format", "batch"],
    "Synthetic datasets": ["count", "class-mix", "first-seed"],
    "Steering the images": ["trunc", "class", "edit", "noise-mode", "noise-seed", "translate", "rotate"],
}


@click.command(cls=Command, topics=_TOPICS, context_settings=HELP | {"show_default": True})
@flags.network
@click.option(
    "--seeds", type=parse_ranges, metavar="LIST", help="The seeds to draw, such as 0,1,4-6. Each gives one image."
)
@click.option(
    "--count",
    type=Count(),
    help="Make a dataset of this many images, with a manifest.csv. Repeat the command to resume it.",
)
@click.option(
    "--class-mix",
    metavar="MIX",
    help="The proportions of the classes in that dataset, such as cat:3,dog:1.  [default: all equal]",
)
@click.option(
    "--first-seed", type=flags.SEED, metavar="SEED", help="The seed of that dataset's first image.  [default: 0]"
)
@flags.outdir
@click.option("--grid", is_flag=True, help="Also put all images side by side in grid.png.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(IMAGE_FORMATS),
    default="png",
    help="The file format. png16 and npy keep more than 8 bits, in the units of the training data.",
)
@flags.truncation
@flags.class_choice
@flags.noise_mode
@flags.noise_seed
@click.option(
    "--translate",
    type=parse_vec2,
    metavar="X,Y",
    default="0,0",
    help="Move a StyleGAN3 image right and down, in image widths.",
)
@click.option(
    "--rotate", type=parse_number, metavar="DEGREES", default=0.0, help="Rotate a StyleGAN3 image anticlockwise."
)
@click.option(
    "--projected-w", metavar="FILE", help="Draw the latents w in this .npz, .npy or .pt file instead of seeds."
)
@click.option(
    "--edit",
    "edits",
    type=parse_edit,
    metavar="EDIT",
    multiple=True,
    help="Move along a direction in W, as DIRECTION:AMOUNT or DIRECTION:AMOUNT:LAYERS. Examples are pca0:2, "
    "smile.npy:2 and sefa3:-1.5:0-4. It can be given several times.",
)
@click.option("--batch", type=Count(), help="How many images to make at once. The default depends on the resolution.")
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
    count: int | None = None,
    class_mix: str | None = None,
    first_seed: int | None = None,
    **rendering: Any,
) -> None:
    """Make images with a trained network.

    A seed gives the same image as in NVIDIA's code.

    \b
    stylegan generate --network=network-snapshot-000100.pkl --seeds=0-15 --outdir=out --grid
    stylegan generate --network=network-snapshot-000100.pkl --count=10000 --outdir=synthetic
    """
    if seeds is None and projected_w is None and count is None:
        raise click.UsageError("Give --seeds, such as --seeds=0-15, or --count, or --projected-w.")
    if count and (seeds is not None or projected_w is not None or grid):
        raise click.UsageError(
            "--count counts its seeds from --first-seed. Leave out --seeds, --projected-w and --grid."
        )
    if not count and (class_mix is not None or first_seed is not None):
        raise click.UsageError("--class-mix and --first-seed are for a dataset. Give its size as --count.")
    if class_mix is not None and class_idx is not None:
        raise click.UsageError("--class gives all images one label, and --class-mix several. Give only one of them.")

    import stylegan
    from stylegan.formats.projected import read_points
    from stylegan.formats.snapshot import file_of
    from stylegan.tools._image_files import ImageWriter, model_name
    from stylegan.tools._labels import label_text

    G = stylegan.load(source := file_of(network), device)
    rendering = _rendering(G, kind, edits, **rendering)
    record: dict[str, object] = {"Model": model_name(source)}
    with stylegan.use_precision(precision):
        if count:
            if class_mix is not None and G.c_dim == 0:
                warn("--class-mix is ignored: this network has no classes.")
            mix = {class_idx: 1} if known_class(G, class_idx) is not None else class_mix if G.c_dim else None
            rendering |= {"class_mix": mix, "first_seed": first_seed or 0, "model_name": record["Model"]}
            _write_set(G, outdir, count, format=kind, truncation_psi=truncation_psi, **rendering)
            return
        rendering["data_units"] = ImageWriter(G, kind).data_units
        if projected_w is not None:
            if seeds is not None or truncation_psi != 1 or class_idx is not None:
                warn("--seeds, --trunc and --class are ignored with --projected-w.")
            count = len(ws := read_points(projected_w, G))
            files = ((f"proj{index:02d}", record) for index in range(count))
            pictures = stylegan.synthesize(G, ws, **rendering)
        else:
            ranges, class_idx = seeds or [], known_class(G, class_idx)
            record |= {"Class": label_text(G, class_idx), "Truncation": truncation_psi}
            count = count_of(ranges)
            files = ((f"seed{seed:04d}", record | {"Seed": seed}) for seed in itertools.chain(*ranges))
            rendering |= {"truncation_psi": truncation_psi, "class_idx": class_idx}
            pictures = stylegan.generate(G, itertools.chain(*ranges), **rendering)
        _write_pictures(G, outdir, kind, grid, count, zip(files, pictures, strict=True))


def _rendering(G: Generator, kind: str, edits: tuple[Any, ...], **given: Any) -> dict[str, Any]:
    """The keywords that all ways of sampling share, without those that have no effect on this model."""
    import stylegan
    from stylegan import _deep_images
    from stylegan.formats.projected import read_direction
    from stylegan.tools.sampling import can_move

    given |= effective_noise(G, given.pop("noise_mode"), given.pop("noise_seed", None))
    if not can_move(G) and (given["rotate"] or any(given["translate"])):
        warn("--translate and --rotate are ignored: only StyleGAN3 can move its images.")
        del given["rotate"], given["translate"]
    if kind == "png16" and not _deep_images.fits_png16(window := _deep_images.value_range(G)):
        click.echo("Note: the data's {:g} to {:g} become 0 to 65535. --format=npy keeps its units.".format(*window))
    if edits:
        moves = [(name if name in DIRECTION_METHODS else read_direction(name, G), *rest) for name, *rest in edits]
        given["offset"] = stylegan.edit_offset(G, itertools.starmap(stylegan.Edit, moves))
    return given


def _write_set(G: Generator, outdir: Path, count: int, **options: Any) -> None:
    import stylegan
    from stylegan.tools._synthetic_set import MANIFEST

    with progress_bar(None, count) as bar:
        added = stylegan.generate_set(G, outdir, count, progress=lambda done: bar.update(done - bar.n), **options)
    earlier = f", which already had the other {count - added:,}" if added < count else ""
    click.echo(f"Wrote {added:,} images to {outdir}{earlier}. {outdir / MANIFEST} lists them.")


def _write_pictures(G: Generator, outdir: Path, kind: str, grid: bool, count: int, items: Iterable[Any]) -> None:
    """Write one file for each item, which has the form `((file stem, metadata), pixels)`."""
    import stylegan
    from stylegan._limits import check_grid
    from stylegan._shapes import image_shape
    from stylegan.tools._image_files import ImageWriter, note_of

    if grid:
        check_grid(count, image_shape(G), "Draw fewer, or leave out --grid.")
    make_outdir(outdir)
    writer, cells, has_warned = ImageWriter(G, kind), [], False
    for (stem, record), pixels in progress_bar(items, count):
        path = outdir / f"{stem}{writer.suffix}"
        if (
            record.get("Class") is not None
            and path.exists()
            and (warning := _keep_other_class(path, record["Class"]))
            and not has_warned
        ):
            warn(f"{warning} Give each class an --outdir of its own, or use --count.")
            has_warned = True
        writer.save(pixels, path, record)
        if kind == "npy" and record.get("Class") is not None:
            note_of(path).write_text(record["Class"], "utf-8", "backslashreplace")
        if grid:
            cells.append(writer.as_bytes(pixels))
    click.echo(f"Wrote {count} images to {outdir}" if count > 1 else f"Wrote {path}")
    if grid:
        stylegan.save_image(stylegan.tile(cells), outdir / "grid.png")
        click.echo(f"The grid is {outdir / 'grid.png'}")


def _keep_other_class(path: Path, label: str) -> str | None:
    """Rename the image at `path` if it is of another class, and return what to tell the user."""
    from stylegan.tools._image_files import file_name_for, note_of, recorded_class

    if (earlier := recorded_class(path)) == label:
        return None
    if earlier is None:
        return f"Images of unknown class are being replaced, such as {path}."
    stem = f"{path.stem}-{file_name_for(str(earlier))}"
    names = (path.with_stem(stem + (f"_{number}" if number > 1 else "")) for number in itertools.count(1))
    kept = next(name for name in names if not name.exists() or recorded_class(name) == earlier)
    if path.suffix == ".npy":
        note_of(path).replace(note_of(kept))
    path.replace(kept)
    return f"{path.parent} had these seeds in another class. Those images are kept under names such as {kept.name}."
