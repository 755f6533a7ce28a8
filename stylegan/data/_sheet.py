"""Saves a grid of a dataset's images as training will see them, for `stylegan info --sheet`."""

import os

import numpy as np

from stylegan.data.dataset import Dataset
from stylegan.images import save_image, tile

_SIDE = 4096
_LEAST, _MOST = 16, 1024


def save_sheet(dataset: Dataset, path: str | os.PathLike[str]) -> int:
    """Save a grid of images that are evenly spaced over the dataset, and return how many it shows."""
    _, height, width = dataset.image_shape
    count = min(max(min(_SIDE**2 // (height * width), _MOST), _LEAST), len(dataset))
    chosen = np.linspace(0, len(dataset) - 1, count).round().astype(int).tolist()
    save_image(tile(dataset[index][0].round().astype(np.uint8).transpose(1, 2, 0) for index in chosen), path)
    return count
