"""The `Labels` type, and the checks that turn class numbers, class names or vectors into it."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnnlib.errors import InputError
from dnnlib.notices import some_of
from stylegan import _attributes

LAYOUT = 'It should read {"labels": [["a.png", 0], ["b.png", 1]]}, with classes from 0 up or with lists of one length.'
_MAX_CLASSES = 10**6


class Labels(NamedTuple):
    """The labels of a dataset's images, with what is known about their meaning."""

    values: np.ndarray  # int64 classes [N], or float32 vectors [N, D].
    class_names: list[str] | None = None
    unused: Sequence[str] = ()  # The entries of the label file that match no usable image.
    attributes: Sequence[_attributes.Attribute] | None = None  # What the parts of a label mean, if it has named ones.
    notes: Sequence[str] = ()  # Messages for the user about how the labels were read.
    origin: str | None = None  # The table that they are from.

    def numbered_as(self, order: Sequence[str], where: str) -> "Labels":
        """Renumber the classes to follow `order`, which must list the same names."""
        if sorted(order) != sorted(names := self.class_names or ()):
            raise InputError(f"{where} no longer has the classes {some_of(order)}. Give data that has.")
        numbers = {name: number for number, name in enumerate(order)}
        renumbered = np.array([numbers[name] for name in names], np.int64)[self.values]
        attributes = self.attributes and [self.attributes[0] | {"classes": list(order)}]
        return self._replace(values=renumbered, class_names=list(order), attributes=attributes)


class Unlabelled(InputError):
    """The folders or the table give no labels. That may be intended, so it is an error only if labels are needed."""


def in_order(names: Iterable[str]) -> list[str]:
    """Return the distinct names, sorted numerically if all are whole numbers and alphabetically otherwise."""
    distinct = sorted(set(names))
    return sorted(distinct, key=int) if all(re.fullmatch(r"-?\d{1,20}", name) for name in distinct) else distinct


def from_values(values: Any, class_names: Any, where: str) -> Labels:
    """Make labels from one value for each image: a class number, a class name or a vector."""
    return from_entries(values, class_names, where, None)


def from_entries(values: Any, class_names: Any, where: str, files: Sequence[str] | None) -> Labels:
    def entry(index: int) -> str:
        return f"{files[index] if files else f'picture {index}'} has {np.asarray(values[index], object).tolist()!r:.60}"

    if len(values) and all(isinstance(value, str) for value in values):
        if not all(value.strip().isdecimal() for value in values):
            present = set(map(nfc, values))
            order = list(map(nfc, _checked_names(class_names, None, where) or sorted(present)))
            if unlisted := present - set(order):
                index = next(index for index, value in enumerate(values) if nfc(value) in unlisted)
                raise InputError(f"In {where}, {entry(index)}, which class_names lacks. Add it there, or correct it.")
            return from_names(values, order)
        values = list(map(int, values))
    with contextlib.suppress(ValueError):
        if _is_usable(array := np.asarray(values)):
            if array.ndim == 2:
                return Labels(array.astype(np.float32))
            return Labels(array.astype(np.int64), _checked_names(class_names, int(array.max()) + 1, where))
    kinds = [_kind_of(value) for value in values]
    usual = max(set(kinds) - {None}, key=kinds.count, default=None)
    odd = next((index for index, kind in enumerate(kinds) if kind is None or kind != usual), 0)
    others = f", while {entry(kinds.index(usual))}" if kinds[odd] and usual else ""
    is_ragged = isinstance(kinds[odd], int) and isinstance(usual, int)
    problem = "of different lengths" if is_ragged else "that are neither classes nor vectors"
    advice = "Numbers such as ages go in a table, for --labels." if isinstance(values[odd], float) else LAYOUT
    raise InputError(f"{where} has labels {problem}: {entry(odd)}{others}. {advice}")


def _is_usable(labels: np.ndarray) -> bool:
    if labels.dtype.kind not in "biuf" or not labels.size or not np.isfinite(labels).all():
        return False
    return labels.ndim == 2 or (
        labels.ndim == 1 and ((labels >= 0) & (labels < _MAX_CLASSES) & (labels % 1 == 0)).all()
    )


def _kind_of(label: Any) -> str | int | None:
    """Return a vector's length, `"number"` or `"name"` for a class, or `None` for an invalid label."""
    with contextlib.suppress(ValueError):
        if _is_usable(array := np.asarray([label])):
            return "number" if array.ndim == 1 else array.shape[1]
    return "name" if isinstance(label, str) else None


def _checked_names(names: Any, count: int | None, where: str) -> list[str] | None:
    if names is None:
        return None
    if not isinstance(names, list) or len(names) < (count or 0) or not all(isinstance(name, str) for name in names):
        raise InputError(f"The class_names in {where} must list a name for each class, and are {names!r:.100}.")
    return names[:count]


def from_names(names: Sequence[str], order: list[str]) -> Labels:
    numbers = {name: number for number, name in enumerate(order)}
    values = np.array([numbers[nfc(name)] for name in names], np.int64)
    return Labels(values, order[: values.max() + 1])


def nfc(name: str) -> str:
    return unicodedata.normalize("NFC", name)
