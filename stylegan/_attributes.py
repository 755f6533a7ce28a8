"""Labels that are made of named attributes, each a class or a number, and the vector that stands for them.

Attributes are plain dicts, since model files hold them. A class has `name` and `classes`, and takes a one-hot stretch
of the vector. A number has `name`, `mean`, `std`, `min` and `max`, and takes one place, standardised unless `is_raw`.
"""

import contextlib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dnnlib.errors import UserError
from dnnlib.notices import notify_once, some_of

Attribute = dict[str, Any]


def folded(text: str) -> str:
    """The same whatever the letter case, the spacing and the encoding of accents."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def number_attribute(name: str, values: np.ndarray) -> Attribute:
    measures = {"mean": values.mean(), "std": values.std() or 1, "min": values.min(), "max": values.max()}
    return {"name": name} | {key: float(value) for key, value in measures.items()}


def raw_attributes(vectors: np.ndarray) -> list[Attribute]:
    """For vectors that the user has made, and that reach the network as they are."""
    return [number_attribute(f"x{place}", column) | {"is_raw": True} for place, column in enumerate(vectors.T)]


def vector_attributes(owner: Any) -> list[Attribute] | None:
    """Those of a generator or a dataset whose labels are more than one class."""
    return None if getattr(owner, "class_names", None) else getattr(owner, "label_attributes", None)


def place_names(G: Any) -> list[str] | None:
    """What each number of a generator's label stands for, if that is known."""
    return places(attributes) if (attributes := vector_attributes(G)) else getattr(G, "class_names", None)


def is_raw(attributes: Sequence[Attribute]) -> bool:
    return "is_raw" in attributes[0]


def places(attributes: Sequence[Attribute]) -> list[str]:
    """A name for each place of the vector.

    The networks normalise a label's embedding. Numbers alone would lose their size by that, so a 1 stands beside them.
    """
    names = [
        f"{one['name']}={name}" if name else one["name"] for one in attributes for name in one.get("classes", [""])
    ]
    return names if any("classes" in one or "is_raw" in one for one in attributes) else [*names, "1"]


def encode(attributes: Sequence[Attribute], columns: Sequence[np.ndarray]) -> np.ndarray:
    """float32 vectors, from a column of class numbers or of values for each attribute."""
    vectors, start = np.zeros((len(columns[0]), len(places(attributes))), np.float32), 0
    for attribute, column in zip(attributes, columns, strict=True):
        if "classes" in attribute:
            vectors[np.arange(len(column)), start + column] = 1
        else:
            vectors[:, start] = column if "is_raw" in attribute else (column - attribute["mean"]) / attribute["std"]
        start += len(attribute.get("classes", [""]))
    vectors[:, start:] = 1
    return vectors


def draw(attributes: Sequence[Attribute], count: int, random: np.random.RandomState) -> np.ndarray:
    """Vectors like those of the data, but with each attribute drawn on its own."""
    columns = [
        random.randint(len(one["classes"]), size=count)
        if "classes" in one
        else random.normal(one["mean"], one["std"], count).clip(one["min"], one["max"])
        for one in attributes
    ]
    return encode(attributes, columns)


def describe(attributes: Sequence[Attribute], most: int = 12) -> str:
    if is_raw(attributes):
        return f"vectors of {len(attributes)} numbers"
    return some_of([f"{one['name']} ({_choices(one, most)})" for one in attributes], most)


def example(attributes: Sequence[Attribute], choice: int = 0) -> str:
    """A value for `--class`, with each class attribute's class of this number and each number near its mean."""
    if is_raw(attributes):
        return ",".join(f"{one['mean']:#.3g}" for one in attributes)
    values = (
        one["classes"][choice % len(one["classes"])] if "classes" in one else f"{float(f'''{one['mean']:.3g}'''):g}"
        for one in attributes
    )
    return ",".join(f"{one['name']}={value}" for one, value in zip(attributes, values, strict=True))


def vector_for(attributes: Sequence[Attribute], wishes: str | Mapping[str, Any]) -> np.ndarray:
    """The vector [1, width] for `"sex=f,age=40"` or for such a dict. A number that is left out takes its mean."""
    given = {folded(str(name)): value for name, value in _pairs(attributes, wishes)}
    if unknown := given.keys() - {folded(one["name"]) for one in attributes}:
        raise UserError(f"This network has no attribute {min(unknown)!r}. It has {describe(attributes)}.")
    return encode(attributes, [np.array([_value(one, given.get(folded(one["name"])))]) for one in attributes])


def _pairs(attributes: Sequence[Attribute], wishes: str | Mapping[str, Any]) -> list[tuple[str, Any]]:
    if not isinstance(wishes, str):
        return list(wishes.items())
    names = "|".join(re.escape(one["name"]) for one in attributes)  # These may hold commas, and so may the classes.
    parts = re.split(rf"(?:^|,)\s*({names}|[^,=]+?)\s*=", wishes, flags=re.IGNORECASE)
    pairs = list(zip(parts[1::2], parts[2::2], strict=True))
    if parts[0].strip() or len({folded(name) for name, _ in pairs}) < len(pairs):
        raise UserError(f"Give each attribute once and by name, as in --class={example(attributes)}.")
    return pairs


def _value(attribute: Attribute, wish: Any) -> float:
    name = attribute["name"]
    if "classes" in attribute:
        classes = list(map(folded, attribute["classes"]))
        if wish is None or folded(str(wish)) not in classes:
            problem = f"This network needs a {name}" if wish is None else f"There is no {name} {wish!r}"
            raise UserError(f"{problem}. Choose one of {_choices(attribute, 20)}, as in {example([attribute])}.")
        return classes.index(folded(str(wish)))
    number = attribute["mean"] if wish is None else np.nan
    with contextlib.suppress(ValueError, TypeError):
        number = float(wish)
    if not np.isfinite(number):
        raise UserError(f"{name} takes a number such as {attribute['mean']:#.3g}, not {wish!r}.")
    if not attribute["min"] <= number <= attribute["max"]:
        notify_once(
            f"Warning: the data had {name} {_choices(attribute, 0)}, so the network has to guess at {number:g}."
        )
    return number


def _choices(attribute: Attribute, most: int) -> str:
    if "classes" in attribute:
        return some_of(attribute["classes"], most)
    return f"from {attribute['min']:g} to {attribute['max']:g}"
