"""A fixed choice of the training images, for methods that have to know the data as a whole."""

import math

import numpy as np
import torch
from torch import Tensor

from stylegan.data.dataset import Dataset

_MOST_VALUES = 2**28


def examples_of(dataset: Dataset, most: int) -> tuple[Tensor, Tensor]:
    """Up to `most` images, with levels from 0 to 255, and their labels. Of large images there are fewer."""
    count = min(most, len(dataset), max(_MOST_VALUES // math.prod(dataset.image_shape), 1))
    chosen = np.sort(np.random.default_rng(0).permutation(len(dataset))[:count])
    pixels, labels = zip(*(dataset[index] for index in chosen.tolist()), strict=True)
    return torch.from_numpy(np.stack(pixels)), torch.from_numpy(np.stack(labels))
