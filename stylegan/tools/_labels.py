"""Converting a class name, a class index or attributes into the label vector that a conditional generator takes."""

import contextlib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dnnlib.errors import UserError
from dnnlib.notices import some_of
from stylegan import _attributes
from stylegan._attributes import Attribute, vector_attributes
from stylegan._protocol import Generator

Label = int | str | Mapping[str, Any] | Sequence[float] | np.ndarray | Tensor
"""A class by number or name, attributes as `"sex=f,age=40"` or as a dict, or the whole vector."""


def label(G: Generator, class_idx: Label | None) -> Tensor:
    """Return the label vector `[1, c_dim]` that the generator takes.

    Args:
        G: The generator.
        class_idx: A class index or name, attributes as `"sex=f,age=40"` or as a dictionary, or the whole vector as
            numbers or as `"0.5,1"`. An unconditional generator takes `None`.
    """
    if G.c_dim == 0:
        if class_idx is not None:
            raise UserError("This network has no classes. Leave the class out.")
        return torch.zeros(1, 0)
    return torch.from_numpy(_vector(G, class_idx).astype(np.float32)).reshape(1, G.c_dim)


def assorted_labels(G: Generator, count: int) -> Tensor:
    """Return fixed labels [count, c_dim]: the classes in turn, or attributes distributed like those of the data."""
    if attributes := vector_attributes(G):
        return torch.from_numpy(_attributes.draw(attributes, count, np.random.RandomState(0)))
    return torch.eye(G.c_dim)[torch.arange(count) % G.c_dim]


def _vector(G: Generator, value: Any) -> np.ndarray:
    names, attributes = getattr(G, "class_names", []), getattr(G, "label_attributes", [])
    named = [] if not attributes or _attributes.is_raw(attributes) else attributes
    if isinstance(value, Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, str) and (word := unicodedata.normalize("NFC", value)) in names:
        value = names.index(word)
    elif named and (isinstance(value, Mapping) or "=" in str(value)):
        return _attributes.vector_for(named, value)
    if isinstance(value, Sequence) and (numbers := _as_whole_vector(G, value)) is not None:
        return numbers
    if named and not names:
        return _attributes.vector_for(named, _for_the_only_attribute(named, value))
    number = int(value) if isinstance(value, str) and re.fullmatch(r"\d{1,20}", value) else value
    if isinstance(number, int) and 0 <= number < G.c_dim and not (G.c_dim == 1 and vector_attributes(G)):
        return np.arange(G.c_dim) == number
    if vector_attributes(G):
        if (numbers := _as_whole_vector(G, [value])) is not None:
            return numbers
        raise UserError(f"This network takes {_attributes.describe(attributes)}, such as {_example(attributes)}.")
    by_name = f", or one of {some_of(names, 20)}" if names else ""
    raise UserError(f"This network is conditional. Choose a --class from 0 to {G.c_dim - 1}{by_name}.")


def _as_whole_vector(G: Generator, value: Sequence[Any]) -> np.ndarray | None:
    """Parse `value` as a whole label vector, or return `None` if it is not one. A single integer is a class index."""
    if isinstance(value, str) and value.isdecimal():
        return None
    try:
        numbers = np.array(value.strip("[] ").split(",") if isinstance(value, str) else value, float).ravel()
    except (ValueError, TypeError, OverflowError):
        return None
    if len(numbers) == G.c_dim and (np.abs(numbers) < np.finfo(np.float32).max).all():
        return numbers
    if len(numbers) > 1:
        raise UserError(
            f"This network's label is a vector of {G.c_dim} finite numbers, not {value!r:.60}. Give that many."
        )
    return None


def _for_the_only_attribute(attributes: Sequence[Attribute], value: Any) -> dict[str, Any]:
    """Assign a value that was given without a name to the only attribute that requires one."""
    needed = [one for one in attributes if "classes" in one] or attributes
    if value is not None and len(needed) == 1:
        with contextlib.suppress(UserError):
            _attributes.vector_for(needed, {needed[0]["name"]: value})
            return {needed[0]["name"]: value}
    raise UserError(f"This network takes {_attributes.describe(attributes)}. Give them as in {_example(attributes)}.")


def _example(attributes: Any) -> str:
    return f"--class={_attributes.example(attributes)}"


def label_text(G: Generator, class_idx: Label | None) -> str | None:
    """Return a label as text. A class has the same text whether it was given by name or by index."""
    if G.c_dim == 0:
        return None
    vector = label(G, class_idx)[0]
    if not vector_attributes(G) and torch.equal(vector, (torch.arange(G.c_dim) == vector.argmax()).float()):
        return class_names(G)[vector.argmax()]
    return class_idx if isinstance(class_idx, str) else ",".join(f"{number:g}" for number in vector.tolist())


def class_names(G: Generator) -> list[str]:
    """Return the names of the classes, or their indices as text if they have none."""
    return list(map(str, getattr(G, "class_names", None) or range(G.c_dim)))
