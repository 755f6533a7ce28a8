"""The interface between a source of images and training."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch.utils.data

from dnnlib import EasyDict


class Dataset(torch.utils.data.Dataset[tuple[np.ndarray, np.ndarray]]):
    """The base class of training datasets. An item is a uint8 CHW image and a float32 label.

    Subclasses supply `_load_raw_image` and `_load_raw_labels`. One whose images have more than 8 bits sets `pixel_type`
    to float32, and returns values from 0 to 255 that need not be whole.

    Args:
        name: A short name, which appears in the names of runs.
        raw_shape: [N, C, H, W] of all the images, before `max_size` and `xflip` apply.
        max_size: Keep a random subset of at most this many images.
        use_labels: Whether to load the labels. Without them, each label has length 0.
        xflip: Double the length, after `max_size`: the second half is the first, mirrored left to right.
        random_seed: The seed that chooses the subset.
    """

    pixel_type: type[np.generic] = np.uint8

    def __init__(
        self,
        name: str,
        raw_shape: Sequence[int],
        max_size: int | None = None,
        use_labels: bool = False,
        xflip: bool = False,
        random_seed: int = 0,
    ) -> None:
        self._name, self._raw_shape, self._use_labels, self._mirrored = name, list(raw_shape), use_labels, xflip
        self._kept = np.arange(raw_shape[0])
        if max_size is not None and max_size < raw_shape[0]:
            self._kept = np.sort(np.random.RandomState(random_seed).permutation(raw_shape[0])[:max_size])

    def _load_raw_image(self, raw_idx: int) -> np.ndarray:
        """Return one image as a CHW array of `pixel_type`."""
        raise NotImplementedError

    def _load_raw_labels(self) -> np.ndarray | None:
        """Return all labels as int64 classes [N] or float32 vectors [N, D], or `None`."""
        raise NotImplementedError

    def close(self) -> None:
        """Release open files. Using the dataset again reopens them."""

    def __len__(self) -> int:
        return len(self._kept) * (2 if self._mirrored else 1)

    def __getitem__(self, idx: int) -> tuple[np.ndarray, np.ndarray]:
        raw_idx, mirrored = self._locate(idx)
        image = self._load_raw_image(raw_idx)
        if list(image.shape) != self.image_shape or image.dtype != self.pixel_type:
            wanted = f"{self.pixel_type.__name__} {self.image_shape}"
            raise ValueError(f"image {raw_idx} is {image.dtype} {list(image.shape)}, not {wanted}")
        return np.array(image[:, :, ::-1] if mirrored else image, order="C"), self.get_label(idx)

    def get_label(self, idx: int) -> np.ndarray:
        """Return an item's label as a one-hot class or a stored vector. Its length is 0 without labels."""
        stored = self._labels[self._locate(idx)[0]]
        return (np.arange(self.label_dim) == stored if self.has_onehot_labels else stored).astype(np.float32)

    def get_details(self, idx: int) -> EasyDict:
        """Return an item's `raw_idx` in the source, whether it is mirrored (`xflip`), and its `raw_label`."""
        raw_idx, mirrored = self._locate(idx)
        return EasyDict(raw_idx=raw_idx, xflip=mirrored, raw_label=self._labels[raw_idx].copy())

    def _locate(self, idx: int) -> tuple[int, bool]:
        half, index = divmod(range(len(self))[idx], len(self._kept))
        return int(self._kept[index]), half == 1

    @functools.cached_property
    def _labels(self) -> np.ndarray:
        labels = self._load_raw_labels() if self._use_labels else None
        return np.zeros((self._raw_shape[0], 0), np.float32) if labels is None else labels

    @functools.cached_property
    def label_shape(self) -> list[int]:
        return [int(self._labels.max()) + 1] if self.has_onehot_labels else list(self._labels.shape[1:])

    @property
    def name(self) -> str:
        return self._name

    @property
    def image_shape(self) -> list[int]:
        """The shape of every image, as [C, H, W]."""
        return self._raw_shape[1:]

    @property
    def num_channels(self) -> int:
        return self._raw_shape[1]

    @property
    def resolution(self) -> int:
        """The side of the images. Raises `ValueError` if they are not square."""
        _, height, width = self.image_shape
        if height != width:
            raise ValueError(f"{width}x{height} images have no single resolution; use image_shape")
        return height

    @property
    def label_dim(self) -> int:
        """The length of a label, which is 0 without labels."""
        return self.label_shape[0]

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class, or `None` if the classes have no names."""
        return None

    @property
    def label_attributes(self) -> list[dict[str, Any]] | None:
        """What the parts of a label mean: the names and ranges of its classes and numbers."""
        return None

    @property
    def value_range(self) -> list[float] | None:
        """The stored values that are mapped to black and white, or `None` if those are 0 and 255."""
        return None

    @property
    def has_labels(self) -> bool:
        return self.label_dim > 0

    @property
    def has_onehot_labels(self) -> bool:
        return self._labels.dtype.kind == "i"
