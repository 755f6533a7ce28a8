"""Labels, from `dataset.json` or from the names of folders."""

import posixpath
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dnnlib import text
from dnnlib.errors import InputError
from dnnlib.notices import some_of

FILE_NAME = "dataset.json"

_LAYOUT = 'It should read {"labels": [["a.png", 0], ["b.png", 1]]}, with classes from 0 up or with lists of one length.'
_MAX_CLASSES = 10**6
# To JSON, the single backslash in "cats\tom.png" begins a tab.
_SEPARATORS = str.maketrans({"\\": "/", "\b": "/b", "\f": "/f", "\n": "/n", "\r": "/r", "\t": "/t"})


class Labels(NamedTuple):
    values: np.ndarray  # int64 classes [N], or float32 vectors [N, D].
    class_names: list[str] | None = None
    unused: Sequence[str] = ()  # Entries that name no usable picture.

    def numbered_as(self, order: Sequence[str], where: str) -> "Labels":
        if sorted(order) != sorted(names := self.class_names or ()):
            raise InputError(f"{where} no longer has the classes {some_of(order)}. Give data that has.")
        numbers = {name: number for number, name in enumerate(order)}
        renumbered = np.array([numbers[name] for name in names], np.int64)[self.values]
        return self._replace(values=renumbered, class_names=list(order))


class Unlabelled(InputError):
    """Some pictures are in class folders and some are not. That may be no mistake, so only `--cond` is refused."""


def common_folder(names: Sequence[str]) -> str:
    """The deepest folder that holds them all, with its slash."""
    folder = posixpath.commonprefix([min(names), max(names)]).rpartition("/")[0] if names else ""
    return folder and folder + "/"


def from_folders(names: Sequence[str], where: str) -> Labels | None:
    """Classes are the topmost folders that tell the pictures apart, in sorted order."""
    depth = len(common_folder(names))
    folders = [name[depth:].partition("/")[0] if "/" in name[depth:] else None for name in names]
    if len(set(folders) - {None}) < 2:
        return None
    if loose := [name for name, folder in zip(names, folders, strict=True) if folder is None]:
        raise Unlabelled(f"In {where}, no class folder holds {some_of(loose)}. Move each into the folder of its class.")
    return _from_names([str(folder) for folder in folders])


def from_json(data: bytes, names: Sequence[str], where: str, folder: str = "") -> Labels | None:
    """The labels of `names`, in a file that lies in `folder` and may leave that out of its paths."""
    contents = text.parse(data, "JSON", where)
    try:
        if (entries := contents["labels"]) is None:
            return None
        by_name: dict[str, Any] = {}
        for name, label in entries.items() if isinstance(entries, dict) else entries:
            if by_name.setdefault(_key(name), label) != label:
                raise InputError(f"{where} labels {name} twice, differently. Keep one entry.")
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"Cannot read {where} ({type(error).__name__}: {error}). {_LAYOUT}") from error
    keys = [short if (short := _key(name.removeprefix(folder))) in by_name else _key(name) for name in names]
    if missing := [name for name, key in zip(names, keys, strict=True) if by_name.get(key) is None]:
        raise InputError(f"{where} has no label for {some_of(missing)}. Add the missing entries.")
    labels = from_values([by_name[key] for key in keys], contents.get("class_names"), where)
    return labels._replace(unused=sorted(by_name.keys() - set(keys)))


def from_values(values: Any, class_names: Any, where: str) -> Labels:
    """Classes as numbers or as names, or vectors."""
    if len(values) and all(isinstance(value, str) for value in values):
        if not all(value.strip().isdecimal() for value in values):
            return _from_names(values)
        values = list(map(int, values))
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{where} has labels of different lengths. {_LAYOUT}") from error
    if array.dtype.kind in "biuf" and np.isfinite(array).all():
        if array.ndim == 2:
            return Labels(array.astype(np.float32))
        if array.ndim == 1 and ((array >= 0) & (array < _MAX_CLASSES) & (array % 1 == 0)).all():
            return Labels(array.astype(np.int64), _checked_names(class_names, int(array.max()) + 1, where))
    raise InputError(f"{where} has labels that are neither classes nor vectors. {_LAYOUT}")


def _checked_names(names: Any, count: int, where: str) -> list[str] | None:
    if names is None:
        return None
    if not isinstance(names, list) or len(names) < count or not all(isinstance(name, str) for name in names):
        raise InputError(f"The class_names in {where} must list a name for each of its {count} classes.")
    return names[:count]


def _from_names(names: Sequence[str]) -> Labels:
    names = [unicodedata.normalize("NFC", name) for name in names]
    numbers = {name: number for number, name in enumerate(sorted(set(names)))}
    return Labels(np.array([numbers[name] for name in names], np.int64), list(numbers))


def _key(name: str) -> str:
    """Windows writes backslashes, and macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name.translate(_SEPARATORS).removeprefix("./"))
