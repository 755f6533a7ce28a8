"""Labels that consist of named attributes, such as `sex=f,age=40`, and their encoding as a label vector.

Attributes are plain dictionaries, because model files store them. A categorical attribute has the keys `name` and
`classes`, and is encoded one-hot. A numeric attribute has `name`, `mean`, `std`, `min` and `max`, and is encoded as one
number, which is standardised unless the attribute has the key `is_raw`.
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
    """Normalise letter case, spacing and the encoding of accents, so that names can be compared."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def number_attribute(name: str, values: np.ndarray) -> Attribute:
    measures = {"mean": values.mean(), "std": values.std() or 1, "min": values.min(), "max": values.max()}
    return {"name": name} | {key: float(value) for key, value in measures.items()}


def raw_attributes(vectors: np.ndarray) -> list[Attribute]:
    """Describe label vectors that the user supplied, which reach the network without being standardised."""
    return [number_attribute(f"x{place}", column) | {"is_raw": True} for place, column in enumerate(vectors.T)]


def vector_attributes(owner: Any) -> list[Attribute] | None:
    """Return the attributes of a generator or dataset, or `None` if its labels are plain classes or absent."""
    return None if getattr(owner, "class_names", None) else getattr(owner, "label_attributes", None)


def place_names(G: Any) -> list[str] | None:
    """Return the name of each element of a generator's label vector, or `None` if the names are not known."""
    return places(attributes) if (attributes := vector_attributes(G)) else getattr(G, "class_names", None)


def is_raw(attributes: Sequence[Attribute]) -> bool:
    return "is_raw" in attributes[0]


def places(attributes: Sequence[Attribute]) -> list[str]:
    """Return a name for each element of the label vector.

    A label that has only numeric attributes gets a constant 1 as its last element. The networks normalise a label's
    embedding, and without the constant that would discard the magnitude of the numbers.
    """
    names = [
        f"{one['name']}={name}" if name else one["name"] for one in attributes for name in one.get("classes", [""])
    ]
    return names if any("classes" in one or "is_raw" in one for one in attributes) else [*names, "1"]


def encode(attributes: Sequence[Attribute], columns: Sequence[np.ndarray]) -> np.ndarray:
    """Build float32 label vectors from one column of class indices or values per attribute."""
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
    """Sample label vectors that resemble those of the data. Each attribute is sampled independently."""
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
    """Return an example for `--class`, with class number `choice` of each category and the mean of each number."""
    if is_raw(attributes):
        return ",".join(f"{one['mean']:#.3g}" for one in attributes)
    values = (
        one["classes"][choice % len(one["classes"])] if "classes" in one else f"{float(f'''{one['mean']:.3g}'''):g}"
        for one in attributes
    )
    return ",".join(f"{one['name']}={value}" for one, value in zip(attributes, values, strict=True))


def vector_for(attributes: Sequence[Attribute], requested: str | Mapping[str, Any]) -> np.ndarray:
    """Return the label [1, c_dim] for `"sex=f,age=40"` or such a dictionary. An omitted number takes its mean."""
    given = {folded(str(name)): value for name, value in parse_pairs(attributes, requested)}
    if unknown := given.keys() - {folded(one["name"]) for one in attributes}:
        raise UserError(f"This network has no attribute {min(unknown)!r}. It has {describe(attributes)}.")
    return encode(attributes, [np.array([parse_value(one, given.get(folded(one["name"])))]) for one in attributes])


def parse_pairs(attributes: Sequence[Attribute], requested: str | Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Split `"sex=f,age=40"` into pairs of name and value."""
    if not isinstance(requested, str):
        return list(requested.items())
    names = "|".join(re.escape(one["name"]) for one in attributes)  # Names and classes may contain commas.
    parts = re.split(rf"(?:^|,)\s*({names}|[^,=]+?)\s*=", requested, flags=re.IGNORECASE)
    pairs = list(zip(parts[1::2], parts[2::2], strict=True))
    if parts[0].strip() or len({folded(name) for name, _ in pairs}) < len(pairs):
        raise UserError(f"Give each attribute once and by name, as in --class={example(attributes)}.")
    return pairs


def parse_value(attribute: Attribute, value: Any) -> float:
    """Return the class index or the number that `value` stands for in this attribute."""
    name = attribute["name"]
    if "classes" in attribute:
        classes = list(map(folded, attribute["classes"]))
        if value is None or folded(str(value)) not in classes:
            problem = f"This network needs a {name}" if value is None else f"There is no {name} {value!r}"
            raise UserError(f"{problem}. Choose one of {_choices(attribute, 20)}, as in {example([attribute])}.")
        return classes.index(folded(str(value)))
    number = attribute["mean"] if value is None else np.nan
    with contextlib.suppress(ValueError, TypeError):
        number = float(value)
    if not np.isfinite(number):
        raise UserError(f"{name} takes a number such as {attribute['mean']:#.3g}, not {value!r}.")
    if not attribute["min"] <= number <= attribute["max"]:
        notify_once(
            f"Warning: the data had {name} {_choices(attribute, 0)}, so the network has to guess at {number:g}."
        )
    return number


def _choices(attribute: Attribute, most: int) -> str:
    if "classes" in attribute:
        return some_of(attribute["classes"], most)
    return f"from {attribute['min']:g} to {attribute['max']:g}"
