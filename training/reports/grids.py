"""The grids of real and generated images that show how a run is doing."""

import collections
import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from stylegan import _limits
from stylegan._attributes import is_raw, vector_attributes
from stylegan._protocol import Generator
from stylegan.cross_check import cross_check
from stylegan.data.dataset import Dataset
from stylegan.images import save_image, tile
from stylegan.tools.sampling import batch_size, latents


def setup_snapshot_image_grid(
    training_set: Dataset, random_seed: int = 0, grid_size: Sequence[int] | None = None
) -> tuple[tuple[int, int], np.ndarray, np.ndarray]:
    """Choose real images for a grid, and return (columns, rows), the images and their labels.

    With labels, the rows take the classes in turn. Where labels also hold numbers, those rise along each row.
    """
    _, height, width = training_set.image_shape
    columns, rows = grid_size or (min(max(7680 // width, 7), 32), min(max(4320 // height, 4), 32))
    _limits.check_grid(columns * rows, training_set.image_shape, "Choose a smaller grid.")
    members, is_class = collections.defaultdict(list), _class_places(training_set)
    for index in range(len(training_set)):
        members[tuple(training_set.get_details(index).raw_label.ravel()[is_class][::-1])].append(index)
    random = np.random.RandomState(random_seed)
    classes = [itertools.cycle(random.permutation(members[label]).tolist()) for label in sorted(members)]
    chosen = ([training_set[next(classes[row % len(classes)])] for _ in range(columns)] for row in range(rows))
    items = [item for row in chosen for item in sorted(row, key=lambda item: item[1].tolist())]
    return (columns, rows), np.stack([image for image, _ in items]), np.stack([label for _, label in items])


def _class_places(dataset: Dataset) -> np.ndarray | slice:
    """The positions in a label vector that encode classes, as opposed to numbers."""
    if not (attributes := vector_attributes(dataset)) or is_raw(attributes):
        return slice(None)
    return np.flatnonzero(["classes" in one for one in attributes for _ in one.get("classes", [""])])


def to_sheet(images: Any, drange: Sequence[float], columns: int) -> np.ndarray:
    """CHW images as one uint8 HWC grid, with `drange` stretched over 0 to 255."""
    low, high = drange
    levels = ((np.asarray(image, np.float32) - low) * (255 / (high - low)) for image in images)
    return tile((np.nan_to_num(x).round().clip(0, 255).astype(np.uint8).transpose(1, 2, 0) for x in levels), columns)


def save_image_grid(img: Any, fname: str | os.PathLike[str], drange: Sequence[float], grid_size: Sequence[int]) -> None:
    save_image(to_sheet(img, drange, grid_size[0]), fname)


class SampleGrid:
    """A fixed choice of reals, and fixed latents with their labels, so that a run's grids can be compared.

    The cells show the seeds from `seed` on, row by row, as `generate` draws them.
    """

    def __init__(self, dataset: Dataset, z_dim: int, seed: int, grid_size: Sequence[int] | None) -> None:
        (self.columns, _), images, labels = setup_snapshot_image_grid(dataset, grid_size=grid_size)
        self.reals = to_sheet(images, (0, 255), self.columns)
        self._labels = torch.from_numpy(labels)
        self._z = latents(range(seed, seed + len(labels)), z_dim)

    @torch.no_grad()
    def fakes(self, G: Generator, device: torch.device, at_most: int) -> np.ndarray:
        """The grid that `G` makes, `at_most` images at a time."""
        count = min(batch_size(G, device), at_most)
        cross_check(G, count)
        parts = zip(self._z.split(count), self._labels.split(count), strict=True)
        batches = (G(z.to(device), c.to(device), noise_mode="const").cpu() for z, c in parts)
        return to_sheet(itertools.chain.from_iterable(batches), (-1, 1), self.columns)
