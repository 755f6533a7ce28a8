"""`stylegan spectra`."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from dnnlib.errors import UserError
from stylegan_cli import flags
from stylegan_cli._help import TopicGroup
from stylegan_cli.common import HELP, Between, Command, Count, parse_number, parse_path, parse_size, progress_bar

_source = flags.together(
    click.option("--source", metavar="PATH", required=True, help="A dataset, or a model file."),
    click.option("--num", type=Count(), help="How many images to use. For a dataset, the default is all of them."),
    click.option("--seed", type=flags.SEED, default=0, help="The random seed that chooses or generates those images."),
    click.option("--resolution", type=parse_size, metavar="WxH", help="Crop and resize a dataset to this size."),
    flags.computing,
    flags.model_flags,
)


def _plotting(smooth: float) -> Callable[..., Any]:
    return flags.together(
        click.option(
            "--save", type=parse_path, metavar="FILE", help="Write the plot here instead of opening a window."
        ),
        click.option(
            "--dpi", type=Between(10, 2000), default=100, help="The resolution of the plot, in dots per inch."
        ),
        click.option(
            "--smooth", type=Between(0, 100), default=smooth, help="How much to blur the spectrum, in cycles per image."
        ),
    )


@click.group(cls=TopicGroup, context_settings=HELP | {"show_default": True})
def spectra() -> None:
    """Compare the average spectra of real and generated images.

    \b
    stylegan spectra stats --source=photos/
    stylegan spectra calc --source=photos/ --dest=real.npz --mean=112.7 --std=69.5
    stylegan spectra calc --source=network.pkl --num=1000 --dest=fake.npz --mean=112.7 --std=69.5
    stylegan spectra heatmap real.npz --save=real.png
    stylegan spectra slices real.npz fake.npz --save=both.png
    """


@spectra.command(cls=Command)
@_source
def stats(**source: Any) -> None:
    """Print the --mean and --std that calc needs."""
    from stylegan.tools.spectra import pixel_statistics

    with _pictures(**source) as pictures:
        click.echo("--mean={:g} --std={:g}".format(*pixel_statistics(pictures)))


@spectra.command(cls=Command)
@_source
@click.option("--dest", type=parse_path, metavar="FILE", required=True, help="The .npz file to write.")
@click.option(
    "--mean",
    type=parse_number,
    metavar="FLOAT",
    required=True,
    help="The mean pixel value of the real images, which stats prints.",
)
@click.option(
    "--std",
    type=parse_number,
    metavar="FLOAT",
    required=True,
    help="The standard deviation of their pixel values, which stats prints too.",
)
@click.option("--beta", type=Between(0, 100), default=8, help="The shape parameter of the Kaiser window.")
@click.option("--interp", type=Count(), default=4, help="How many frequencies to sample for each cycle per image.")
def calc(dest: Path, mean: float, std: float, beta: float, interp: int, **source: Any) -> None:
    """Save the average spectrum of a dataset or a network."""
    import stylegan

    if dest.suffix != ".npz" or dest.is_dir():
        raise UserError(f"--dest must name an .npz file, not {dest}.")
    with _pictures(**source) as pictures:
        dest.parent.mkdir(parents=True, exist_ok=True)
        stylegan.average_spectrum(pictures, mean, std, beta, interp).save(dest)
    click.echo(f"Wrote {dest}")


@spectra.command(cls=Command)
@click.argument("npz_file", type=parse_path)
@_plotting(smooth=1.25)
def heatmap(npz_file: Path, save: Path | None, dpi: float, smooth: float) -> None:
    """Plot a spectrum over the horizontal and vertical frequencies."""
    from stylegan.tools import spectrum_plots
    from stylegan.tools.spectra import Spectrum

    with _figure(save, dpi) as figure:
        spectrum_plots.heatmap(Spectrum.read(npz_file), smooth, figure)


@spectra.command(cls=Command)
@click.argument("npz_files", type=parse_path, nargs=-1, required=True)
@_plotting(smooth=0)
def slices(npz_files: tuple[Path, ...], save: Path | None, dpi: float, smooth: float) -> None:
    """Plot several spectra along the x axis and the diagonal."""
    from stylegan.tools import spectrum_plots
    from stylegan.tools.spectra import Spectrum

    name = str if len({path.stem for path in npz_files}) < len(npz_files) else lambda path: path.stem
    with _figure(save, dpi) as figure:
        spectrum_plots.slices({name(path): Spectrum.read(path) for path in npz_files}, smooth, figure)


@contextlib.contextmanager
def _pictures(num: int | None, precision: str, **source: Any) -> Iterator[Any]:
    import stylegan
    from stylegan.tools.spectra import pictures_of

    count, pictures = pictures_of(count=num, **source)
    with stylegan.use_precision(precision):
        yield progress_bar(pictures, count)


@contextlib.contextmanager
def _figure(save: Path | None, dpi: float) -> Iterator[Any]:
    """An empty figure, which is saved or shown after the block."""
    from matplotlib import pyplot
    from matplotlib.figure import Figure

    from dnnlib.files import atomic_write

    if save is None:
        figure = pyplot.figure(dpi=dpi)
        if figure.canvas.required_interactive_framework is None:
            raise UserError("There is no screen to open a window on. Add --save=plot.png.")
        yield figure
        pyplot.show()
        return
    figure, kind = Figure(), save.suffix[1:].lower()
    if kind not in figure.canvas.get_supported_filetypes():
        raise UserError(f"The suffix of {save} names no format for plots. Use .png, .pdf or .svg.")
    yield figure
    save.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(save) as file:
        figure.savefig(file, format=kind, dpi=dpi)
    click.echo(f"Wrote {save}")
