"""Labels, from `dataset.json` or from the names of folders."""

import contextlib
import itertools
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnnlib import text
from dnnlib.errors import InputError
from dnnlib.notices import some_of
from stylegan import _attributes
from stylegan.data import _entries

FILE_NAME = "dataset.json"

_LAYOUT = 'It should read {"labels": [["a.png", 0], ["b.png", 1]]}, with classes from 0 up or with lists of one length.'
_MAX_CLASSES = 10**6
_SPLIT = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval|hold_?out)([ _-]?(set|data|images|\d+))?", re.I)
_SHARD = re.compile(r"(shard|part|chunk|batch)[ _-]?\d+|[1-9]\d\d[A-Z_]{5}", re.I)  # The last is a camera's 100CANON.


class Labels(NamedTuple):
    values: np.ndarray  # int64 classes [N], or float32 vectors [N, D].
    class_names: list[str] | None = None
    unused: Sequence[str] = ()  # Entries that name no usable picture.
    attributes: Sequence[_attributes.Attribute] | None = None  # What the parts of a label mean, if it has named ones.
    notes: Sequence[str] = ()  # On how they were read.
    origin: str | None = None  # The table that they are from.

    def numbered_as(self, order: Sequence[str], where: str) -> "Labels":
        if sorted(order) != sorted(names := self.class_names or ()):
            raise InputError(f"{where} no longer has the classes {some_of(order)}. Give data that has.")
        numbers = {name: number for number, name in enumerate(order)}
        renumbered = np.array([numbers[name] for name in names], np.int64)[self.values]
        attributes = self.attributes and [self.attributes[0] | {"classes": list(order)}]
        return self._replace(values=renumbered, class_names=list(order), attributes=attributes)


class Unlabelled(InputError):
    """The folders or the table give the pictures no labels. That may be no mistake, so only `--cond` is refused."""


def common_folder(names: Sequence[str]) -> str:
    """The deepest folder that holds them all, with its slash."""
    folder = posixpath.commonprefix([min(names), max(names)]).rpartition("/")[0] if names else ""
    return folder and folder + "/"


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted, by their values if all are whole numbers."""
    distinct = sorted(set(names))
    return sorted(distinct, key=int) if all(re.fullmatch(r"-?\d{1,20}", name) for name in distinct) else distinct


def from_folders(names: Sequence[str], where: str, rules: int = 2) -> Labels | None:
    """Classes are the topmost folders that tell the pictures apart, unless those are splits or shards.

    Under the `rules` numbered 1, the topmost folders are the classes whatever they are, in the order of text.
    """
    if not (folders := _topmost_folders(names, where)):
        return None
    if rules < 2:
        return _from_names(folders, sorted(set(map(_nfc, folders))))
    distinct, way_out = sorted(set(folders)), "If they are classes, give --labels=folders."
    if all(map(_SPLIT.fullmatch, distinct)):
        depth = len(common_folder(names))
        within = [name[depth:].partition("/")[2] for name in names]
        if not (labels := from_folders(within, where)):
            raise Unlabelled(f"In {where}, {some_of(distinct)} look like splits, with no classes inside. {way_out}")
        note = f"Note: {some_of(distinct)} are taken for splits, whose folders are the classes. All are trained on."
        return labels._replace(notes=[note, *labels.notes])
    if all(map(_SHARD.fullmatch, distinct)) or _are_numbered_shards(names, folders):
        raise Unlabelled(f"In {where}, the folders {some_of(distinct)} only seem to share out the files. {way_out}")
    labels = _numbered_by_value(folders)
    if len(splits := list(filter(_SPLIT.fullmatch, distinct))) > 1:
        note = f"Warning: {some_of(splits)} are read as classes, but look like splits. Give --data one of them."
        return labels._replace(notes=[note])
    return labels


def from_topmost_folders(names: Sequence[str], where: str) -> Labels:
    if not (folders := _topmost_folders(names, where)):
        raise InputError(
            f"{where} has no folders that tell its pictures apart. Sort them into a folder for each class."
        )
    return _numbered_by_value(folders)


def _topmost_folders(names: Sequence[str], where: str) -> list[str] | None:
    depth = len(common_folder(names))
    folders = [name[depth:].partition("/")[0] if "/" in name[depth:] else "" for name in names]
    if len(set(folders) - {""}) < 2:
        return None
    if loose := [name for name, folder in zip(names, folders, strict=True) if not folder]:
        raise Unlabelled(f"In {where}, no class folder holds {some_of(loose)}. Move each into the folder of its class.")
    return folders


def _are_numbered_shards(names: Sequence[str], folders: Sequence[str]) -> bool:
    """Such as 00000 and 01000, if the files' numbers run on from one to the next. In class folders they start anew."""
    if not all(re.fullmatch(r"\d{4,}", folder) for folder in set(folders)) or not min(folders).startswith("00"):
        return False
    spans: dict[str, tuple[int, int]] = {}
    for name, folder in zip(names, folders, strict=True):
        if not (digits := re.search(r"(\d{1,20})(\.\w+)?$", name)):
            return False
        span = (*spans.get(folder, ()), int(digits[1]))
        spans[folder] = min(span), max(span)
    return all(spans[one][1] < spans[following][0] for one, following in itertools.pairwise(sorted(spans)))


def _numbered_by_value(folders: Sequence[str]) -> Labels:
    labels = _from_names(folders, order := in_order(map(_nfc, folders)))
    if all(map(str.isdecimal, order)) and (moved := [(n, name) for n, name in enumerate(order) if int(name) != n]):
        number, name = moved[0]
        note = f"Note: classes count from 0, so the folder {name} is class {number}. --class={name} means the folder."
        return labels._replace(notes=[note])
    return labels


def from_json(data: bytes, names: Sequence[str], where: str, folder: str = "", rules: int = 2) -> Labels | None:
    """The labels of `names`, in a file that lies in `folder` and may leave that out of its paths."""
    contents = text.parse(data, "JSON", where)
    if not isinstance(contents, dict) or not isinstance(entries := contents.get("labels", 0), list | dict | None):
        raise InputError(f'{where} has no list called "labels". {_LAYOUT}')
    if entries is None:
        return None
    by_name: dict[str, Any] = {}
    for entry in entries.items() if isinstance(entries, dict) else entries:
        if not isinstance(entry, list | tuple) or len(entry) != 2 or not isinstance(entry[0], str):
            raise InputError(f"In {where}, the entry {entry!r:.100} is no pair of a file and its label. {_LAYOUT}")
        if by_name.setdefault(_entries.key(entry[0]), entry[1]) != entry[1]:
            raise InputError(f"{where} labels {entry[0]} twice, differently. Keep one entry.")
    keys = _entries.match(names, [key for key, label in by_name.items() if label is not None], where, folder)
    values, class_names = [by_name[key] for key in keys], contents.get("class_names")
    if rules < 2 and all(isinstance(value, str) for value in values) and not all(v.strip().isdecimal() for v in values):
        class_names = None
    labels = _from_entries(values, class_names, where, keys)._replace(unused=sorted(by_name.keys() - set(keys)))
    return _with_attributes(labels, contents["attributes"], where) if contents.get("attributes") else labels


def from_values(values: Any, class_names: Any, where: str) -> Labels:
    """Classes as numbers or as names, or vectors."""
    return _from_entries(values, class_names, where, None)


def _from_entries(values: Any, class_names: Any, where: str, files: Sequence[str] | None) -> Labels:
    def entry(place: int) -> str:
        return f"{files[place] if files else f'picture {place}'} has {np.asarray(values[place], object).tolist()!r:.60}"

    if len(values) and all(isinstance(value, str) for value in values):
        if not all(value.strip().isdecimal() for value in values):
            present = set(map(_nfc, values))
            order = list(map(_nfc, _checked_names(class_names, None, where) or sorted(present)))
            if unlisted := present - set(order):
                place = next(place for place, value in enumerate(values) if _nfc(value) in unlisted)
                raise InputError(f"In {where}, {entry(place)}, which class_names lacks. Add it there, or correct it.")
            return _from_names(values, order)
        values = list(map(int, values))
    with contextlib.suppress(ValueError):
        if _is_usable(array := np.asarray(values)):
            if array.ndim == 2:
                return Labels(array.astype(np.float32))
            return Labels(array.astype(np.int64), _checked_names(class_names, int(array.max()) + 1, where))
    kinds = [_kind_of(value) for value in values]
    usual = max(set(kinds) - {None}, key=kinds.count, default=None)
    odd = next((place for place, kind in enumerate(kinds) if kind is None or kind != usual), 0)
    others = f", while {entry(kinds.index(usual))}" if kinds[odd] and usual else ""
    is_ragged = isinstance(kinds[odd], int) and isinstance(usual, int)
    problem = "of different lengths" if is_ragged else "that are neither classes nor vectors"
    advice = "Numbers such as ages go in a table, for --labels." if isinstance(values[odd], float) else _LAYOUT
    raise InputError(f"{where} has labels {problem}: {entry(odd)}{others}. {advice}")


def _is_usable(labels: np.ndarray) -> bool:
    if labels.dtype.kind not in "biuf" or not labels.size or not np.isfinite(labels).all():
        return False
    return labels.ndim == 2 or (
        labels.ndim == 1 and ((labels >= 0) & (labels < _MAX_CLASSES) & (labels % 1 == 0)).all()
    )


def _kind_of(label: Any) -> str | int | None:
    """A vector's length, the way in which a class is given, or `None` for what is no label."""
    with contextlib.suppress(ValueError):
        if _is_usable(array := np.asarray([label])):
            return "number" if array.ndim == 1 else array.shape[1]
    return "name" if isinstance(label, str) else None


def _with_attributes(labels: Labels, attributes: Any, where: str) -> Labels:
    """As the dataset tool writes them for the labels of a table."""
    with contextlib.suppress(TypeError, KeyError, AttributeError, ValueError):
        width = labels.values.shape[1] if labels.values.ndim == 2 else labels.values.max() + 1
        if _attributes.draw(attributes, 1, np.random.RandomState(0)).shape[1] == width:
            return labels._replace(attributes=attributes)
    raise InputError(f'The "attributes" in {where} do not describe its labels. Remove them.')


def _checked_names(names: Any, count: int | None, where: str) -> list[str] | None:
    if names is None:
        return None
    if not isinstance(names, list) or len(names) < (count or 0) or not all(isinstance(name, str) for name in names):
        raise InputError(f"The class_names in {where} must list a name for each class, and are {names!r:.100}.")
    return names[:count]


def _from_names(names: Sequence[str], order: list[str]) -> Labels:
    numbers = {name: number for number, name in enumerate(order)}
    values = np.array([numbers[_nfc(name)] for name in names], np.int64)
    return Labels(values, order[: values.max() + 1])


def _nfc(name: str) -> str:
    return unicodedata.normalize("NFC", name)
