"""The interface that every source of images implements."""

import abc
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from stylegan.data.decoding import Stored
from stylegan.data.labels import Labels


class Source(abc.ABC):
    """Images in a fixed order. Threads may share a source, and it can be pickled for other processes."""

    name: str  # A short name, which appears in the names of runs.
    location: str  # An absolute path or a URL. It is shown in messages, and identifies the source in the cache.
    names: Sequence[str]  # The name of each image.
    ignored: Sequence[str] = ()  # The files that are not images.
    unfollowed: Sequence[str] = ()  # Links that lead to a parent folder, or to a folder that is already read.
    notes: Sequence[str] = ()  # Messages for the user about how the source is read.
    root: Path | None = None  # The folder that holds the `ignored` files, unless an archive does.
    has_one_range: bool = False  # Whether all images share one range of values, as those of one array do.
    label_rules: int = 2  # The `rules` argument of `labels.from_folders`.

    @abc.abstractmethod
    def open(self, index: int) -> Stored:
        """Open an image to inspect its header. The rest may not be available. Raises `BadPicture`."""

    @abc.abstractmethod
    def state(self) -> object:
        """Return a value whose `repr` changes when the images do."""

    def picture_states(self) -> np.ndarray:
        """Return a uint64 for each image that changes when it does. By default, all change together."""
        return hashed([repr(self.state())]) + np.arange(len(self.names), dtype=np.uint64)

    def read(self, index: int) -> Stored:
        """Open an image to decode all of it. Raises `BadPicture`."""
        return self.open(index)

    def labels(self, kept: np.ndarray) -> Labels | None:
        """Return the labels of the images whose indices are `kept`, or `None` if the source has none."""
        return None

    def file_of(self, index: int) -> str:
        """Return the name of the file that holds an image. The file may hold others too."""
        return self.names[index]

    def export_order(self) -> Sequence[int]:
        """Return the indices in the order in which the dataset tool writes the images."""
        return range(len(self.names))

    def describe(self, index: int) -> str:
        """Return an image's full name, for messages."""
        return f"{self.location}/{self.names[index]}"

    def close(self) -> None:  # noqa: B027
        """Release open files. Reading reopens them."""


class Numbered(Sequence[str]):
    """The names `picture 0`, `picture 1` and so on, for images that have none."""

    def __init__(self, count: int) -> None:
        self._numbers = range(count)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int) -> str:  # type: ignore[override]
        return f"image {self._numbers[index]}"


def hashed(texts: Iterable[str]) -> np.ndarray:
    """Return a uint64 hash of each text."""
    digests = (hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=8).digest() for text in texts)
    return np.fromiter(map(int.from_bytes, digests), np.uint64)


def file_state(path: Path | str) -> tuple[int, int, int]:
    """Return a file's size, mtime and ctime. Copying tools can restore the mtime, but not the ctime."""
    status = os.stat(path)  # noqa: PTH116
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
