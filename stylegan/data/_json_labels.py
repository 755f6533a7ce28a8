"""Reads labels from `dataset.json`, the label file of NVIDIA's dataset format."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnlib import text
from dnnlib.errors import InputError
from stylegan import _attributes
from stylegan.data import _label_paths
from stylegan.data._label_values import LAYOUT, Labels, from_entries

FILE_NAME = "dataset.json"


def from_json(data: bytes, names: Sequence[str], where: str, folder: str = "", rules: int = 2) -> Labels | None:
    """Read the labels of the images `names` from a `dataset.json`, or return `None` if it has none.

    Its paths may be relative to `folder`, which holds the file. `where` names it in messages, and `rules` is as in
    `from_folders`.
    """
    contents = text.parse(data, "JSON", where)
    if not isinstance(contents, dict) or not isinstance(entries := contents.get("labels", 0), list | dict | None):
        raise InputError(f'{where} has no list called "labels". {LAYOUT}')
    if entries is None:
        return None
    by_name: dict[str, Any] = {}
    for entry in entries.items() if isinstance(entries, dict) else entries:
        if not isinstance(entry, list | tuple) or len(entry) != 2 or not isinstance(entry[0], str):
            raise InputError(f"In {where}, the entry {entry!r:.100} is not a pair of a file and its label. {LAYOUT}")
        if by_name.setdefault(_label_paths.key(entry[0]), entry[1]) != entry[1]:
            raise InputError(f"{where} labels {entry[0]} twice, differently. Keep one entry.")
    keys = _label_paths.match(names, [key for key, label in by_name.items() if label is not None], where, folder)
    values, class_names = [by_name[key] for key in keys], contents.get("class_names")
    if rules < 2 and all(isinstance(value, str) for value in values) and not all(v.strip().isdecimal() for v in values):
        class_names = None
    labels = from_entries(values, class_names, where, keys)._replace(unused=sorted(by_name.keys() - set(keys)))
    return _with_attributes(labels, contents["attributes"], where) if contents.get("attributes") else labels


def _with_attributes(labels: Labels, attributes: Any, where: str) -> Labels:
    """Attach the `attributes` that the dataset tool writes for labels that came from a table."""
    with contextlib.suppress(TypeError, KeyError, AttributeError, ValueError):
        width = labels.values.shape[1] if labels.values.ndim == 2 else labels.values.max() + 1
        if _attributes.draw(attributes, 1, np.random.RandomState(0)).shape[1] == width:
            return labels._replace(attributes=attributes)
    raise InputError(f'The "attributes" in {where} do not describe its labels. Remove them.')
