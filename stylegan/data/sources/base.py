"""What every source of pictures offers."""

import abc
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from stylegan.data.decoding import Stored
from stylegan.data.labels import Labels


class Source(abc.ABC):
    """Pictures in a fixed order. Threads may share a source, and it can be pickled for other processes."""

    name: str  # For the names of runs.
    location: str  # A whole path, or a URL. It is shown in messages, and tells sources apart in the cache.
    names: Sequence[str]
    ignored: Sequence[str] = ()  # The files that are no pictures.
    unfollowed: Sequence[str] = ()  # The links to folders that are read under another name, or that lie above.
    notes: Sequence[str] = ()  # On how it is read, for the user.
    root: Path | None = None  # The folder that holds the `ignored` files, unless an archive does.
    has_one_range: bool = False  # Whether what one picture proves about its values holds for all.
    label_rules: int = 2  # Those of `labels.from_folders`.

    @abc.abstractmethod
    def open(self, index: int) -> Stored:
        """A picture, of which little may have been read yet. Raises `BadPicture`."""

    @abc.abstractmethod
    def state(self) -> object:
        """Something whose `repr` changes when the pictures do."""

    def picture_states(self) -> np.ndarray:
        """For each picture, a uint64 that changes when it does. Here all change together."""
        return hashed([repr(self.state())]) + np.arange(len(self.names), dtype=np.uint64)

    def read(self, index: int) -> Stored:
        """A picture that is about to be decoded."""
        return self.open(index)

    def labels(self, kept: np.ndarray) -> Labels | None:
        """Those of the pictures in the places `kept`."""
        return None

    def file_of(self, index: int) -> str:
        """The name of the file that holds a picture, which may hold others too."""
        return self.names[index]

    def export_order(self) -> Sequence[int]:
        return range(len(self.names))

    def describe(self, index: int) -> str:
        return f"{self.location}/{self.names[index]}"

    def close(self) -> None:  # noqa: B027
        """Release open files. Reading reopens them."""


class Numbered(Sequence[str]):
    """Names for pictures that have none."""

    def __init__(self, count: int) -> None:
        self._numbers = range(count)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int) -> str:  # type: ignore[override]
        return f"picture {self._numbers[index]}"


def hashed(texts: Iterable[str]) -> np.ndarray:
    digests = (hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=8).digest() for text in texts)
    return np.fromiter(map(int.from_bytes, digests), np.uint64)


def file_state(path: Path | str) -> tuple[int, int, int]:
    """Copying tools can restore the time of modification, but not that of change."""
    status = os.stat(path)  # noqa: PTH116
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
