"""Average power spectra of datasets and of generators (Karras et al. 2021, appendix A)."""

import contextlib
import math
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dnnlib.errors import InputError, UserError
from stylegan import _attributes, _limits
from stylegan._protocol import Generator
from stylegan._shapes import Resolution, as_size, image_size, size_text
from stylegan.data.image_folder import ImageFolderDataset
from stylegan.devices import seeded
from stylegan.formats.arrays_file import read_array, write_arrays
from stylegan.formats.description import is_model
from stylegan.images import quantise
from stylegan.loading import load
from stylegan.runs import holds_runs


class Spectrum(NamedTuple):
    """A power spectrum, with frequency zero at [0, 0], of images whose longer side has `image_size` pixels."""

    power: np.ndarray
    image_size: int

    def save(self, path: str | os.PathLike[str]) -> None:
        write_arrays(path, spectrum=self.power, image_size=np.array(self.image_size))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Spectrum":
        advice = "It should be an .npz file from `stylegan spectra calc`."
        power, size = (read_array(path, name, advice) for name in ("spectrum", "image_size"))
        is_square = power.ndim == 2 and len(power) == len(power.T) and size.size == 1
        if not is_square or not 1 <= size.item() <= len(power) or len(power) % size.item():
            raise InputError(f"The spectrum in {path} does not fit its image size. {advice}")
        return cls(power, int(size.item()))


def pictures_of(
    source: str,
    count: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    resolution: Resolution | None = None,
) -> tuple[int, Iterator[Tensor]]:
    """Return the number of images that a dataset or a model gives, and an iterator over them as CHW uint8 tensors."""
    if resolution is not None:
        _limits.check_pixels(as_size(resolution))
    if not (is_model(source) or holds_runs(source)):
        dataset = ImageFolderDataset(source, resolution, resize=True, max_size=count, random_seed=seed)
        return len(dataset), _read(dataset)
    if count is None:
        raise UserError("A network makes any number of images. Say how many with --num.")
    G = load(source, device)
    if resolution is not None and as_size(resolution) != (size := image_size(G)):
        raise UserError(f"{source} draws at {size_text(size)}. Give that --resolution to the dataset instead.")
    return count, (_generate_one(G, (seed + index) % 2**32) for index in range(count))


def _read(dataset: ImageFolderDataset) -> Iterator[Tensor]:
    with contextlib.closing(dataset):
        yield from (torch.from_numpy(dataset[index][0]) for index in range(len(dataset)))


def _generate_one(G: Generator, seed: int) -> Tensor:
    random, device = np.random.RandomState(seed), next(G.parameters()).device
    z, c = torch.from_numpy(random.standard_normal((1, G.z_dim))).float(), torch.zeros(1, G.c_dim)
    if attributes := _attributes.vector_attributes(G):
        c = torch.from_numpy(_attributes.draw(attributes, 1, random))
    elif G.c_dim:
        c[0, random.randint(G.c_dim)] = 1
    with seeded(seed, device):
        return quantise(G(z.to(device), c.to(device), noise_mode="random"))[0]


def pixel_statistics(pictures: Iterable[Tensor]) -> tuple[float, float]:
    """The mean and the standard deviation of all values."""
    counts = sum(np.bincount(picture.cpu().numpy().ravel(), minlength=256) for picture in pictures)
    mean = np.average(np.arange(256), weights=counts)
    return float(mean), math.sqrt(np.average((np.arange(256) - mean) ** 2, weights=counts))


def power_spectrum(planes: Tensor, beta: float = 8, interp: int = 1) -> Tensor:
    """Return the mean power spectrum of `planes` [C, H, W] under a Kaiser window, zero-padded `interp` times.

    The result is square, so that a frequency has the same radius in every direction.
    """
    rows, columns = (torch.from_numpy(np.kaiser(length, beta)) for length in planes.shape[1:])
    window = torch.outer(rows / rows.norm(), columns / columns.norm())
    size = [interp * max(window.shape)] * 2
    # Each frequency has a complex number, its magnitude and its power, all in double precision.
    _limits.check_memory(32 * size[0] ** 2, f"A spectrum of {size[0]}x{size[1]} frequencies", "Lower --interp.")
    powers = (torch.fft.fft2(plane.cpu() * window, size).abs().square() for plane in planes)
    return sum(powers, torch.zeros(())) / len(planes)


def average_spectrum(pictures: Iterable[Tensor], mean: float, std: float, beta: float = 8, interp: int = 4) -> Spectrum:
    """Compute the average power spectrum of images, which shows whether a generator matches its data's frequencies.

    Args:
        pictures: The images, as CHW tensors of one shape.
        mean: Subtracted from every pixel. Use the mean of the dataset, for the generator's images too. `stylegan
            spectra stats` prints it.
        std: Every pixel is then divided by this. Use the dataset's standard deviation.
        beta: The shape parameter of the Kaiser window.
        interp: The factor by which the images are zero-padded, which interpolates the spectrum.

    Returns:
        A `Spectrum`. Its `power` is a square array with frequency zero at `[0, 0]`, and `save(path)` writes an .npz
        file that `stylegan spectra` can plot.
    """
    if not std > 0:
        raise UserError(f"--std must be above 0, not {std:g}. `stylegan spectra stats` prints it.")
    total, count = torch.zeros(()), 0
    for picture in pictures:
        total, count = total + power_spectrum((picture.cpu().double() - mean) / std, beta, interp), count + 1
    if not count:
        raise UserError("There are no images to take a spectrum of.")
    return Spectrum((total / count).numpy(), len(total) // interp)
