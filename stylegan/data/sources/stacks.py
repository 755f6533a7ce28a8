"""Reads stacks, which are arrays of many images, from `.npy`, `.npz` and HDF5 files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dnnlib.errors import InputError, first_line
from dnnlib.notices import some_of
from stylegan.data import arrays, labels
from stylegan.data.errors import BadPicture
from stylegan.data.sources._address import Choice
from stylegan.data.sources._array_files import ArrayFile, Layout, map_npy, open_array_file
from stylegan.data.sources._bundles import Bundles, choose_pictures, note_on_choice, words
from stylegan.data.sources._copies import Copies

_REMAP_BYTES = 2**24  # Mapped pages count as the process's memory, so a file is mapped again after this many bytes.
_LABEL_WORDS = {"label", "labels", "target", "targets", "y"}
_CLASS_NAMES = ("class_names", "label_names")
_SHAPES = "A stack of images is [N, H, W], [N, H, W, C] or [N, C, H, W], with up to 4 channels."


def is_stack(path: Path) -> bool:
    """Whether an `.npy` file holds several images."""
    try:
        return arrays.is_stack(map_npy(path).shape)
    except InputError:
        return False


def holds_pictures(path: Path) -> bool:
    """Whether an `.npy` file has enough axes for a stack, unlike the label arrays that often lie beside one."""
    return map_npy(path).ndim > 2


class Stacks(Bundles):
    """N images along the first axis of one array in each file.

    Labels come from another array of the same file, or else stacks in class folders take those classes.
    """

    has_one_range = True

    def __init__(
        self,
        name: str,
        location: str,
        files: dict[str, Path],
        ignored: Sequence[str] = (),
        choice: Choice = Choice(),  # noqa: B008
        dry_run: bool = False,
    ) -> None:
        self.ignored, self._choice, self._copies = ignored, choice, Copies(dry_run)
        self._stacks: list[tuple[ArrayFile, str]] = []
        for file, path in files.items():
            opened = open_array_file(path, location if len(files) == 1 else f"{location}/{file}")
            candidates = _stacks_in(opened)
            key = choose_pictures(candidates, choice.pictures and choice.pictures.strip("/"), opened.where, "array")
            if self._stacks and key != self._stacks[0][1] and len(candidates) > 1:
                raise InputError(f"The files in {location} have different arrays. Name one, as in {location}#{key}.")
            self._stacks.append((opened, key))
            if not choice.pictures:
                self.notes = self.notes or note_on_choice(key, candidates, location)
        self._openers = [opened.opener(key, self._copies) for opened, key in self._stacks]
        counts = [opened.layouts[key].shape[0] for opened, key in self._stacks]
        super().__init__(name, f"{location}{choice}", files, counts, choice.pictures or "")
        self._mapped: tuple[tuple[int, int], Any] | None = None
        self._touched = 0

    def open(self, index: int) -> np.ndarray:
        file, position = self._layout.locate(index)
        mapped, owner = self._mapped, (os.getpid(), file)  # HDF5's open files must not cross a fork.
        if mapped is None or mapped[0] != owner or self._touched > _REMAP_BYTES:
            self._mapped, self._touched = (mapped := (owner, self._openers[file]())), 0
        try:
            picture = np.array(mapped[1][position])
        except OSError as error:
            if error.errno:  # A disk error may be temporary, so the image must not be recorded as damaged.
                raise
            raise BadPicture(f"is damaged in {self._files[file]} ({first_line(error)})") from error
        self._touched += max(picture.nbytes, 2**16)  # On a page fault, the system maps the neighbouring pages too.
        return picture

    def labels(self, kept: np.ndarray) -> labels.Labels | None:
        keys = [_labels_in(opened, key, self._choice.labels) for opened, key in self._stacks]
        if not any(keys):
            return super().labels(kept)
        files = [opened for opened, _ in self._stacks]
        if not all(keys):
            raise InputError(f"{files[keys.index(None)].where} has no labels, unlike the files beside it. Add them.")
        parts = [_decoded_text(opened.load(key)) for opened, key in zip(files, filter(None, keys), strict=True)]
        names = [
            next((_decoded_text(f.load(key)).tolist() for key in _CLASS_NAMES if key in f.layouts), None) for f in files
        ]
        if len({part.shape[1:] for part in parts}) > 1 or any(other != names[0] for other in names):
            raise InputError(f"The files in {self.location} have labels of different kinds. Save them all alike.")
        values = np.concatenate(parts)[kept]
        if values.shape[1:] == (1,) and values.dtype.kind != "f":  # A column of classes, as Keras and MedMNIST keep.
            values = values[:, 0]
        return labels.from_values(values, names[0], f"{keys[0]} of {self.location}")

    def close(self) -> None:
        self._mapped = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_mapped": None}


def _stacks_in(file: ArrayFile) -> list[str]:
    if found := [key for key, layout in file.layouts.items() if _is_stack(layout)]:
        return found
    if "" in file.layouts:
        shape, dtype = file.layouts[""]
        kind = "" if dtype.kind in "biuf" else f" and holds {dtype} values"
        problem = f"has the shape {list(shape)}{kind}"
    else:
        listed = [f"{key} ({dtype} {list(shape)})" for key, (shape, dtype) in file.layouts.items()]
        problem = f"has only {some_of(listed, 5)}" if listed else "has no arrays"
    raise InputError(f"{file.where} {problem}. {_SHAPES} Reshape it, or give a folder with a file for each image.")


def _is_stack(layout: Layout) -> bool:
    shape, dtype = layout
    is_one_picture = len(shape) == 3 and shape[2] <= 4
    return len(shape) > 2 and arrays.is_picture(shape[1:]) and not is_one_picture and dtype.kind in "biuf"


def _labels_in(file: ArrayFile, pictures: str, wanted: str | None) -> str | None:
    """Find the array whose name says that it labels `pictures`, as `y_train` does for `x_train`."""
    count = file.layouts[pictures].shape[0]
    small = [key for key, (shape, _) in file.layouts.items() if len(shape) in (1, 2) and key not in _CLASS_NAMES]
    if wanted and wanted.strip("/") not in small:
        raise InputError(
            f"{file.where} has no array of labels called {wanted!r}. It has {some_of(small, 8) or 'none'}."
        )
    if wanted:
        found = [wanted.strip("/")]
    elif set(file.layouts) == {"arr_0", "arr_1"}:  # As np.savez(file, images, labels) names them.
        found = small
    else:
        named = [key for key in small if words(key) & _LABEL_WORDS]
        found = [key for key in named if words(key) - _LABEL_WORDS <= words(pictures)]
        found = found or [key for key in named if file.layouts[key].shape[0] == count]
    if len(found) > 1:
        raise InputError(
            f"{file.where} has more than one array of labels: {some_of(found, 8)}. Name one, as in "
            f"{file.where}#{pictures},{found[0]}."
        )
    if found and (length := file.layouts[found[0]].shape[0]) != count:
        raise InputError(f"In {file.where}, {found[0]} has {length:,} labels for {count:,} images. Save one for each.")
    return found[0] if found else None


def _decoded_text(array: np.ndarray) -> np.ndarray:
    """Decode text, which HDF5 stores as bytes."""
    if array.dtype.kind in "SO" and all(isinstance(value, bytes) for value in array.flat):
        return np.char.decode(array.astype(bytes), "utf-8", "backslashreplace")
    return array
