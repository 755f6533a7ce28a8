"""`.npy` files that hold many pictures each."""

import bisect
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dnnlib.errors import InputError
from stylegan.data import arrays, labels
from stylegan.data.sources.base import Numbered, Source, file_state

_REMAP_BYTES = 2**24  # Mapped pages count as the process's memory, so a file is mapped afresh for each such stretch.


def is_stack(path: Path) -> bool:
    try:
        return arrays.is_stack(_map(path).shape)
    except InputError:
        return False


def holds_pictures(path: Path) -> bool:
    """Unlike the labels that often lie beside them."""
    return _map(path).ndim > 2


def _map(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path}: {error}. It must be a whole .npy file of numbers.") from error


class Stacks(Source):
    """N pictures along the first axis of each file. In a folder, stacks in class folders take those classes."""

    has_one_range = True

    def __init__(self, name: str, location: str, files: dict[str, Path], ignored: Sequence[str] = ()) -> None:
        self.name, self.location, self.ignored = name, location, ignored
        self._names, self._paths = list(files), list(files.values())
        counts = []
        for path in self._paths:
            shape = _map(path).shape
            if len(shape) < 3 or not arrays.is_picture(shape[1:]) or (len(shape) == 3 and shape[2] <= 4):
                raise InputError(
                    f"{path} has the shape {list(shape)}. A stack of pictures is [N, H, W], [N, H, W, C] or "
                    "[N, C, H, W], with up to 4 channels. Reshape it, or give a folder with a file for each picture."
                )
            counts.append(shape[0])
        self._starts = [0, *itertools.accumulate(counts)]
        self.names = Numbered(self._starts[-1])
        self._mapped: tuple[int, np.ndarray] | None = None
        self._touched = 0

    def open(self, index: int) -> np.ndarray:
        file = bisect.bisect(self._starts, index) - 1
        mapped = self._mapped
        if mapped is None or mapped[0] != file or self._touched > _REMAP_BYTES:
            self._mapped, self._touched = (mapped := (file, _map(self._paths[file]))), 0
        picture = np.array(mapped[1][index - self._starts[file]])
        self._touched += max(picture.nbytes, 2**16)  # The system maps a fault's neighbours too.
        return picture

    def state(self) -> object:
        return list(zip(self._names, map(file_state, self._paths), strict=True))

    def labels(self, kept: np.ndarray) -> labels.Labels | None:
        found = labels.from_folders(self._names, self.location)
        return found and found._replace(values=np.repeat(found.values, np.diff(self._starts))[kept])

    def close(self) -> None:
        self._mapped = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_mapped": None}
