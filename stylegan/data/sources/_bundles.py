"""The base of sources whose files (bundles) hold many images each, such as arrays, Parquet tables and videos."""

import bisect
import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from dnnlib.errors import UserError
from dnnlib.notices import some_of
from stylegan.data import labels
from stylegan.data.sources.base import Numbered, Source, file_state, hashed

_TRAINING = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)
_HELD_OUT = re.compile(r"(?<![a-z])(test(ing)?|val(id(ation)?)?|dev|eval)(?![a-z])", re.IGNORECASE)
_PICTURE_WORDS = {"image", "images", "img", "imgs", "picture", "pictures", "x"}


class Concatenation:
    """Numbers the images of several files consecutively, given how many each file has."""

    def __init__(self, counts: Sequence[int]) -> None:
        self.counts = np.array(counts, np.int64)
        self._starts = [0, *itertools.accumulate(counts)]

    def __len__(self) -> int:
        return self._starts[-1]

    def locate(self, index: int) -> tuple[int, int]:
        """Return the number of an image's file, and the image's index in that file."""
        index = range(len(self))[index]
        file = bisect.bisect(self._starts, index) - 1
        return file, index - self._starts[file]

    def states(self, of_files: np.ndarray) -> np.ndarray:
        """Expand a state for each file into `Source.picture_states`."""
        indices = np.arange(len(self)) - np.repeat(self._starts[:-1], self.counts)
        return np.repeat(of_files, self.counts) + indices.astype(np.uint64)


class LazyNames(Sequence[str]):
    """Image names that are computed on access, and so take no memory."""

    def __init__(self, layout: Concatenation, name_of: Callable[[int, int], str]) -> None:
        self._layout, self._name_of = layout, name_of

    def __len__(self) -> int:
        return len(self._layout)

    def __getitem__(self, index: int) -> str:  # type: ignore[override]
        return self._name_of(*self._layout.locate(index))


class Bundles(Source):
    """The images of `files`, one file after another. Files in class folders take those classes.

    `reading` holds any option that decides which images a file gives, such as a frame rate. It is part of the cache
    key.
    """

    def __init__(self, name: str, location: str, files: dict[str, Path], counts: Sequence[int], reading: str) -> None:
        self.name, self.location = name, location
        self._files, self._paths, self._reading = list(files), list(files.values()), reading
        self._layout = Concatenation(counts)
        self.names = Numbered(len(self._layout))

    def file_of(self, index: int) -> str:
        return self._files[self._layout.locate(index)[0]]

    def state(self) -> object:
        return self._reading, list(zip(self._files, map(file_state, self._paths), strict=True))

    def picture_states(self) -> np.ndarray:
        files = zip(self._files, self._paths, strict=True)
        return self._layout.states(hashed(f"{file} {file_state(path)} {self._reading}" for file, path in files))

    def labels(self, kept: np.ndarray) -> labels.Labels | None:
        found = labels.from_folders(self._files, self.location, self.label_rules)
        return found and found._replace(values=np.repeat(found.values, self._layout.counts)[kept])


def words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|\d+", name.lower()))


def training_split(names: Sequence[str]) -> list[str]:
    """Drop the names of test and validation data, if there are others that name training data."""
    if not any(_TRAINING.search(name) and not _HELD_OUT.search(name) for name in names):
        return list(names)
    return [name for name in names if not _HELD_OUT.search(name)]


def choose_pictures(candidates: Sequence[str], wanted: str | None, where: str, kind: str) -> str:
    """Choose the array or column that holds the images. `kind` is "array" or "column", for messages."""
    if wanted:
        if wanted not in candidates:
            raise UserError(f"{where} has no {kind} of images called {wanted!r}. It has {some_of(candidates, 8)}.")
        return wanted
    likely = training_split(candidates)
    if len(likely) > 1:
        likely = [name for name in likely if words(name) & _PICTURE_WORDS]
        likely = [name for name in likely if name.lower() in _PICTURE_WORDS] or likely
    if len(likely) != 1:
        raise UserError(
            f"{where} has more than one {kind} of images: {some_of(candidates, 8)}. "
            f"Name one, as in {where}#{candidates[0]}."
        )
    return likely[0]


def note_on_choice(chosen: str, candidates: Sequence[str], where: str) -> list[str]:
    if not (others := [name for name in candidates if name != chosen]):
        return []
    return [f"Note: the images are those of {chosen}, not of {some_of(others)}. {where}#{others[0]} reads that one."]
