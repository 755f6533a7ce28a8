"""Choosing the label of each image in a synthetic dataset. A larger set starts with the labels of a smaller one."""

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


class ImageLabel(NamedTuple):
    label: Label | None
    columns: dict[str, object]  # The image's label columns in the manifest.
    group: str | None  # The class that names the image's folder.


class ClassMix:
    """The labels of a synthetic dataset and their frequencies.

    Without a `mix`, all classes are equally frequent. Attributes that a label omits are sampled as in the training
    data.
    """

    def __init__(self, G: Generator, mix: Mix | None) -> None:
        if mix is not None and G.c_dim == 0:
            raise UserError("This network has no classes. Leave the class mix out.")
        self._G, self._label_attributes = G, _attributes.vector_attributes(G) or []
        self._is_named = bool(self._label_attributes) and not _attributes.is_raw(self._label_attributes)
        all_classes = class_names(G) if G.c_dim and not self._label_attributes else [None]
        requested = [(name, 1.0) for name in all_classes] if mix is None else self._pairs(mix)
        if not all(0 <= weight < math.inf for _, weight in requested) or not any(weight for _, weight in requested):
            raise UserError(
                "The weights of a class mix must not be negative, and one must be above 0, as in cat:3,dog:1."
            )
        self.weights = [(self._canonical(spec), float(weight)) for spec, weight in requested if weight]
        if len({repr(spec) for spec, _ in self.weights}) < len(self.weights):
            raise UserError("The class mix names a class twice. Give each one weight.")
        self.headings = list(self.label_for(0, 0).columns)  # This also checks the first label.
        for number in range(1, len(self.weights)):
            self.label_for(number, 0)

    def _pairs(self, mix: Mix) -> list[tuple[Any, float]]:
        """Parse the mix into labels and weights. Labels may contain commas, so the text is split at the weights."""
        if not isinstance(mix, str):
            return list(mix.items())
        *parts, rest = re.split(
            rf"\s*[:{'' if self._label_attributes else '='}]\s*(-?[\d.]+)%?\s*(?:,\s*|$)", mix.strip()
        )
        try:
            weights = list(map(float, parts[1::2]))
        except ValueError:
            weights = []
        if weights and not rest:
            return list(zip(parts[::2], weights, strict=True))
        if parts or self._label_attributes:
            example = _attributes.example(self._label_attributes) if self._label_attributes else class_names(self._G)[0]
            raise UserError(f"Cannot read the class mix {mix!r}. Give each label a weight, as in {example}:3.")
        return [(name.strip(), 1.0) for name in mix.split(",")]

    def _canonical(self, spec: Any) -> Any:
        """Return one spelling for a label, however it was written, so that labels can be compared and stored."""
        if not self._is_named:
            return None if spec is None else label_text(self._G, spec)
        if spec is not None and "=" not in str(spec):
            return _for_the_only_attribute(self._label_attributes, spec)
        return {str(name): value for name, value in _attributes.parse_pairs(self._label_attributes, spec or {})}

    def order(self) -> Iterator[int]:
        """Yield indices into `weights` without end. By the Sainte-Laguë method, every prefix is in proportion."""
        queue = sorted((0.5 / weight, number, 0) for number, (_, weight) in enumerate(self.weights))
        while True:
            _, number, made = queue[0]
            heapq.heapreplace(queue, ((made + 1.5) / self.weights[number][1], number, made + 1))
            yield number

    def groups(self) -> list[str]:
        """Return every possible `group`. With attributes, these are the classes of the first categorical one."""
        if self._label_attributes:
            return next((one["classes"] for one in self._label_attributes if "classes" in one), [])
        return list(dict.fromkeys([*class_names(self._G), *(spec for spec, _ in self.weights if spec is not None)]))

    def label_for(self, number: int, seed: int) -> ImageLabel:
        """Return the label of the image with this seed, for entry `number` of `weights`."""
        spec = self.weights[number][0]
        if not self._label_attributes:
            return ImageLabel(spec, {} if spec is None else {"class": spec}, spec)
        random = np.random.RandomState([seed, 1])  # A different random stream from the one that gives z.
        values = {one["name"]: _sample_value(one, random) for one in self._label_attributes}
        if not self._is_named:
            vector = list(values.values()) if spec is None else label(self._G, spec)[0].tolist()
            return ImageLabel(vector, dict(zip(values, vector, strict=True)), None)
        _attributes.vector_for(
            self._label_attributes, {**values, **spec}
        )  # Refuses names and classes that do not exist.
        given = {_attributes.folded(name): value for name, value in spec.items()}
        for one in self._label_attributes:
            if (value := given.get(_attributes.folded(one["name"]))) is not None:
                place: Any = _attributes.parse_value(one, value)
                values[one["name"]] = one["classes"][place] if "classes" in one else place
        return ImageLabel(
            values, values, next((values[one["name"]] for one in self._label_attributes if "classes" in one), None)
        )


def _sample_value(attribute: _attributes.Attribute, random: np.random.RandomState) -> Any:
    if "classes" in attribute:
        return attribute["classes"][random.randint(len(attribute["classes"]))]
    rounded = float(f"{random.normal(attribute['mean'], attribute['std']):.6g}")
    return min(max(rounded, attribute["min"]), attribute["max"])
