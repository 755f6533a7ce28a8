"""A folder or zip of pictures as a dataset."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from dnnlib.errors import InputError
from stylegan.data import labels
from stylegan.data.dataset import Dataset
from stylegan.data.decoding import decode, is_image
from stylegan.data.sources import open_source

_KINDS = {1: "grey", 3: "RGB", 4: "RGBA"}
_MAX_KEPT_BYTES = 2**26  # A set this small is seen thousands of times, and decoding would rival the networks' time.


class ImageFolderDataset(Dataset):
    """All pictures at any depth below `path`, in the order of their names, with labels from `dataset.json`.

    They must be of one size, and that must be `resolution` if it is given. With `resize`, they are cropped to squares
    and resized to `resolution` as they are read.
    """

    def __init__(
        self, path: str | os.PathLike[str], resolution: int | None = None, *, resize: bool = False, **super_kwargs: Any
    ) -> None:
        self._path = Path(path)
        self._source = open_source(self._path)
        self._decoded: dict[int, np.ndarray] = {}
        self._side = resolution if resize else None
        names = self._source.names()
        self._has_label_file = labels.FILE_NAME in names
        self._images = sorted(filter(is_image, names))
        if not self._images:
            raise InputError(f"{path} holds no pictures. Give a folder or a .zip with PNG or JPEG files.")
        shape = self._decode(0).shape
        if resolution is not None and shape[1:] != (resolution, resolution):
            raise InputError(f"The pictures in {path} are {_describe(shape)}, not {resolution}x{resolution}.")
        super().__init__(Path(os.path.abspath(path)).stem, [len(self._images), *shape], **super_kwargs)  # noqa: PTH100

    def close(self) -> None:
        self._source.close()

    def _decode(self, raw_idx: int) -> np.ndarray:
        name = self._images[raw_idx]
        return decode(self._source.read(name), f"{name} in {self._path}", self._side)

    def _load_raw_image(self, raw_idx: int) -> np.ndarray:
        if raw_idx in self._decoded:
            return self._decoded[raw_idx]
        image = self._decode(raw_idx)
        if list(image.shape) != self.image_shape:
            same_kind = len(image) == self.num_channels
            raise InputError(
                f"In {self._path}, {self._images[raw_idx]} is {_describe(image.shape)} but {self._images[0]} is "
                f"{_describe(self.image_shape)}. "
                + (
                    "Add --resolution=N to crop and resize them all."
                    if same_kind
                    else "Save them all in one colour mode."
                )
            )
        if image.nbytes * len(self._images) <= _MAX_KEPT_BYTES:
            self._decoded[raw_idx] = image
        return image

    def _load_raw_labels(self) -> np.ndarray | None:
        if not self._has_label_file:
            return None
        text = self._source.read(labels.FILE_NAME)
        return labels.parse_labels(text, self._images, f"{labels.FILE_NAME} in {self._path}")


def _describe(shape: Any) -> str:
    return f"{shape[2]}x{shape[1]} {_KINDS[shape[0]]}"
