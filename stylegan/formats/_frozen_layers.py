"""Undoes the way PDillis/stylegan3-fun freezes mapping layers, which affects training but not the images."""

from typing import Any

from torch import Tensor, nn

_MAPPING_KEYWORDS = ("freeze_layers", "freeze_embed")
_KEYWORDS = {"FullyConnectedLayer": ("trainable",), "MappingNetwork": _MAPPING_KEYWORDS}


def unfrozen(class_name: str, state: dict[str, Any]) -> dict[str, Any]:
    """Return a pickled module's state without the fork's freezing. A run's own options decide what is frozen."""
    own_keywords = _KEYWORDS.get(class_name, ())
    kwargs = _without(state.get("_init_kwargs", {}), own_keywords)
    if isinstance(kwargs.get("mapping_kwargs"), dict):
        kwargs["mapping_kwargs"] = _without(kwargs["mapping_kwargs"], _MAPPING_KEYWORDS)
    state = _without(state, own_keywords) | {"_init_kwargs": kwargs}
    if class_name == "FullyConnectedLayer" and isinstance(state.get("_buffers", {}).get("weight"), Tensor):
        frozen = {name: nn.Parameter(t, requires_grad=False) for name, t in state["_buffers"].items() if t is not None}
        state |= {"_parameters": {**state.get("_parameters", {}), **frozen}, "_buffers": {}}
    return state


def _without(values: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}
