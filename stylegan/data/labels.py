"""The labels in `dataset.json`."""

import json
import unicodedata
from collections.abc import Sequence

import numpy as np

from dnnlib.errors import InputError

FILE_NAME = "dataset.json"

_LAYOUT = 'It should read {"labels": [["a.png", 0], ["b.png", 1]]}, with classes from 0 up or with lists of one length.'


def parse_labels(text: bytes, images: Sequence[str], where: str) -> np.ndarray | None:
    """A label for each of `images`: int64 classes [N] or float32 vectors [N, D]. `None` if the file lists none."""
    try:
        entries = json.loads(text)["labels"]
        if entries is None:
            return None
        by_name: dict[str, object] = {}
        for name, label in entries:
            if by_name.setdefault(_key(name), label) != label:
                raise InputError(f"{where} labels {name} twice, differently. Keep one entry.")
        missing = [name for name in images if _key(name) not in by_name]
        labels = np.array([by_name[key] for key in map(_key, images) if key in by_name])
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"Cannot read {where} ({type(error).__name__}: {error}). {_LAYOUT}") from error
    if missing:
        others = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InputError(f"{where} has no label for {missing[0]}{others}. Add the labels, or train without --cond.")
    if labels.dtype.kind in "iuf" and np.isfinite(labels).all():
        if labels.ndim == 2:
            return labels.astype(np.float32)
        if labels.ndim == 1 and (labels >= 0).all() and (labels % 1 == 0).all():
            return labels.astype(np.int64)
    raise InputError(f"{where} has labels that are neither classes nor vectors. {_LAYOUT}")


def _key(name: str) -> str:
    """Windows writes backslashes, and macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name.replace("\\", "/"))
