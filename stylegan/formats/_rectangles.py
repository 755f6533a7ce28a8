"""Translates the arguments with which two forks describe rectangular networks into ours.

eps696/stylegan2ada has `init_res`, as we do. StyleGAN-Human has `square=False`, for images half as wide as high.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from stylegan._shapes import SQUARE_BASE, base_keyword
from stylegan.networks import stylegan3

_DEFAULT_MARGIN = 10


def own_arguments(cls: Any, state: Mapping[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """Return the arguments with which our class `cls` builds the layer that has this pickled state."""
    args, kwargs = state.get("_init_args", ()), dict(state.get("_init_kwargs", {}))
    stated = {**kwargs, **state}  # An attribute is there even if its keyword was left to the fork's default.
    kwargs.pop("square", None)
    if stated.get("square", True):
        base = stated.get("init_res", SQUARE_BASE)
        kwargs.pop("init_res", None)
        return args, kwargs | base_keyword(base)

    kwargs |= dict(zip(list(inspect.signature(cls.__init__).parameters)[1:], args, strict=False))
    if cls in (stylegan3.SynthesisInput, stylegan3.SynthesisLayer):
        sizes = kwargs.keys() & {"size", "in_size", "out_size"}
        return (), kwargs | {name: _half_as_wide(kwargs[name]) for name in sizes}
    if cls in (stylegan3.SynthesisNetwork, stylegan3.Generator):
        margin = kwargs.get("margin_size", _DEFAULT_MARGIN)
        kwargs["margin_size"] = margin if isinstance(margin, Sequence) else [margin / 2, margin]
    return (), kwargs | base_keyword((4, 2))


def _half_as_wide(size: Any) -> Any:
    return size if isinstance(size, Sequence) else [size // 2, size]
