"""Plots of average spectra."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from dnnlib.errors import UserError
from stylegan.tools.spectra import Spectrum

_FLOOR = 1e-30  # Keeps the logarithm finite.


def decibels(spectrum: Spectrum, smooth: float = 0) -> np.ndarray:
    """Return the spectrum in dB, centred, with both ends of each axis, and blurred over `smooth` cycles per image."""
    centred = np.pad(np.fft.fftshift(10 * np.log10(np.maximum(spectrum.power, _FLOOR))), (0, 1), "wrap")
    return gaussian_filter(centred, smooth * len(spectrum.power) / spectrum.image_size, mode="nearest")


def heatmap(spectrum: Spectrum, smooth: float = 1.25, figure: Figure | None = None) -> Figure:
    figure, levels = _sized(figure, 6, 5), decibels(spectrum, smooth)
    frequencies = np.linspace(-1, 1, len(levels)) * spectrum.image_size / 2
    axes = figure.add_subplot(aspect="equal", xlabel="Cycles per image, along x", ylabel="Along y")
    figure.colorbar(axes.contourf(frequencies, frequencies, levels, np.arange(-40, 21, 5), extend="both"), label="dB")
    return figure


def slices(spectra: Mapping[str, Spectrum], smooth: float = 0, figure: Figure | None = None) -> Figure:
    """Plot each spectrum from its centre outwards, along the x axis and along the diagonal."""
    sizes = {(spectrum.image_size, len(spectrum.power)) for spectrum in spectra.values()}
    if len(sizes) != 1:
        raise UserError("The spectra differ in size. Make them from images of one resolution, with one --interp.")
    ((side, bins),) = sizes
    figure, outwards = _sized(figure, 11, 4.5), np.arange(bins // 2, bins + 1)
    planes = [decibels(spectrum, smooth) for spectrum in spectra.values()]
    cuts = (
        ("Along the x axis", np.full_like(outwards, bins // 2), side / 2),
        ("Along the diagonal", outwards, side / 2**0.5),
    )
    for axes, (title, rows, reach) in zip(figure.subplots(1, 2), cuts, strict=True):
        axes.set(title=title, xlabel="Cycles per image", ylabel="dB", xlim=(0, reach), ylim=(-50, 30))
        lines = [axes.plot(np.linspace(0, reach, len(outwards)), plane[rows, outwards])[0] for plane in planes]
        axes.legend(lines, [f" {name}".replace("$", r"\$") for name in spectra], frameon=False)
        axes.grid(alpha=0.3)
    return figure


def _sized(figure: Figure | None, width: float, height: float) -> Figure:
    figure = figure or Figure()
    figure.set_size_inches(width, height)
    figure.set_layout_engine("constrained")
    return figure
