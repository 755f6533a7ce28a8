"""The cache file that holds a dataset's prepared pixels."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from dnnlib.errors import InputError
from stylegan.data.handles import Reopening


class PixelFile:
    """A file of raw CHW images of one `shape`, stored back to back.

    `rows` gives each image's position in the file, if they are not in order. The file is read rather than
    memory-mapped, because mapped pages would count as the process's memory.
    """

    def __init__(
        self, path: Path, shape: Sequence[int], dtype: DTypeLike = np.uint8, rows: np.ndarray | None = None
    ) -> None:
        self.path, self.shape, self._dtype, self._rows = path, shape, np.dtype(dtype), rows
        self._file = Reopening(path.open, "rb")

    def holds(self, count: int) -> bool:
        """Whether the file exists and is long enough for `count` images."""
        return self.path.exists() and self.path.stat().st_size >= count * math.prod(self.shape) * self._dtype.itemsize

    def read(self, row: int) -> np.ndarray:
        pixels = np.empty(self.shape, self._dtype)
        with self._file.held() as file:
            file.seek((row if self._rows is None else int(self._rows[row])) * pixels.nbytes)
            if file.readinto(pixels.data) != pixels.nbytes:
                raise InputError(f"{self.path} was cut short while in use. Start again, and it will be rebuilt.")
        return pixels

    def close(self) -> None:
        self._file.close()
