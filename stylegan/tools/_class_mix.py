"""Which label each image of a synthetic set gets. A longer set starts with the same labels as a shorter one."""

import heapq
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from dnnlib.errors import UserError
from stylegan import _attributes
from stylegan._protocol import Generator
from stylegan.tools._labels import Label, _for_the_only_attribute, class_names, label, label_text

Mix = str | Mapping[Any, float]
"""Weights by label, as `{"cat": 3, "dog": 1}` or as `"cat:3,dog:1"`."""


class Choice(NamedTuple):
    label: Label | None
    columns: dict[str, object]  # For the manifest.
    group: str | None  # The class that names the image's folder.


class ClassMix:
    """Without a `mix`, all classes are equally frequent. Attributes that it leaves open vary as in the data."""

    def __init__(self, G: Generator, mix: Mix | None) -> None:
        if mix is not None and G.c_dim == 0:
            raise UserError("This network has no classes. Leave the class mix out.")
        self._G, self._attributes = G, _attributes.vector_attributes(G) or []
        self._is_named = bool(self._attributes) and not _attributes.is_raw(self._attributes)
        everything = class_names(G) if G.c_dim and not self._attributes else [None]
        wishes = [(name, 1.0) for name in everything] if mix is None else self._pairs(mix)
        if not all(0 <= weight < math.inf for _, weight in wishes) or not any(weight for _, weight in wishes):
            raise UserError(
                "The weights of a class mix must not be negative, and one must be above 0, as in cat:3,dog:1."
            )
        self.weights = [(self._canonical(wish), float(weight)) for wish, weight in wishes if weight]
        if len({repr(wish) for wish, _ in self.weights}) < len(self.weights):
            raise UserError("The class mix names a class twice. Give each one weight.")
        self.headings = list(self.choice(0, 0).columns)  # This also checks the first label.
        for number in range(1, len(self.weights)):
            self.choice(number, 0)

    def _pairs(self, mix: Mix) -> list[tuple[Any, float]]:
        """Labels may hold commas themselves, so only a weight ends one."""
        if not isinstance(mix, str):
            return list(mix.items())
        *parts, rest = re.split(rf"\s*[:{'' if self._attributes else '='}]\s*(-?[\d.]+)%?\s*(?:,\s*|$)", mix.strip())
        try:
            weights = list(map(float, parts[1::2]))
        except ValueError:
            weights = []
        if weights and not rest:
            return list(zip(parts[::2], weights, strict=True))
        if parts or self._attributes:
            example = _attributes.example(self._attributes) if self._attributes else class_names(self._G)[0]
            raise UserError(f"Cannot read the class mix {mix!r}. Give each label a weight, as in {example}:3.")
        return [(name.strip(), 1.0) for name in mix.split(",")]

    def _canonical(self, wish: Any) -> Any:
        if not self._is_named:
            return None if wish is None else label_text(self._G, wish)
        if wish is not None and "=" not in str(wish):
            return _for_the_only_attribute(self._attributes, wish)
        return {str(name): value for name, value in _attributes._pairs(self._attributes, wish or {})}

    def order(self) -> Iterator[int]:
        """Endless places in `weights`, by Sainte-Laguë's method, so that every start has the mix's proportions."""
        queue = sorted((0.5 / weight, number, 0) for number, (_, weight) in enumerate(self.weights))
        while True:
            _, number, made = queue[0]
            heapq.heapreplace(queue, ((made + 1.5) / self.weights[number][1], number, made + 1))
            yield number

    def groups(self) -> list[str]:
        """All that a choice can have. With attributes, they are the classes of the first that has any."""
        if self._attributes:
            return next((one["classes"] for one in self._attributes if "classes" in one), [])
        return list(dict.fromkeys([*class_names(self._G), *(wish for wish, _ in self.weights if wish is not None)]))

    def choice(self, number: int, seed: int) -> Choice:
        wish = self.weights[number][0]
        if not self._attributes:
            return Choice(wish, {} if wish is None else {"class": wish}, wish)
        random = np.random.RandomState([seed, 1])  # Not the stream that z comes from.
        values = {one["name"]: _drawn(one, random) for one in self._attributes}
        if not self._is_named:
            vector = list(values.values()) if wish is None else label(self._G, wish)[0].tolist()
            return Choice(vector, dict(zip(values, vector, strict=True)), None)
        _attributes.vector_for(self._attributes, {**values, **wish})  # Refuses names and classes that do not exist.
        given = {_attributes.folded(name): value for name, value in wish.items()}
        for one in self._attributes:
            if (value := given.get(_attributes.folded(one["name"]))) is not None:
                place: Any = _attributes._value(one, value)
                values[one["name"]] = one["classes"][place] if "classes" in one else place
        return Choice(values, values, next((values[one["name"]] for one in self._attributes if "classes" in one), None))


def _drawn(attribute: _attributes.Attribute, random: np.random.RandomState) -> Any:
    if "classes" in attribute:
        return attribute["classes"][random.randint(len(attribute["classes"]))]
    rounded = float(f"{random.normal(attribute['mean'], attribute['std']):.6g}")
    return min(max(rounded, attribute["min"]), attribute["max"])
