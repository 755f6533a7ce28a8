"""Constructor defaults of stylegan2-ada-pytorch, where they differ from ours, which are stylegan3's."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from stylegan.networks.precision import FULL_PRECISION

_MAPPING = {"w_avg_beta": 0.995}
_DEFAULTS: dict[str, Mapping[str, Any]] = {
    "MappingNetwork": _MAPPING,
    "SynthesisBlock": {"conv_clamp": None},
    "SynthesisNetwork": FULL_PRECISION,
    "Discriminator": FULL_PRECISION,
    "Generator": {"mapping_kwargs": _MAPPING, "synthesis_kwargs": FULL_PRECISION},
}


def spell_out(cls: type, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords that make `cls` build what the older edition's class of that name builds from these arguments."""
    names = list(inspect.signature(cls.__init__).parameters)[1 : len(args) + 1]  # type: ignore[misc]
    given = {**dict(zip(names, args, strict=True)), **kwargs}
    for name, default in _DEFAULTS.get(cls.__name__, {}).items():
        given[name] = {**default, **given.get(name, {})} if isinstance(default, dict) else given.get(name, default)
    return given
