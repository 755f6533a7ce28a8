"""Reads a network's architecture from the arguments that it was built with."""

import inspect
from typing import Any

from torch import nn

from stylegan._families import FAMILIES
from stylegan._protocol import Generator
from stylegan.networks import stylegan3

_OUR_MODULES = ("stylegan.networks.", "stylegan.augment.", "training.networks")
_PLAIN_MODULES = "stylegan.networks.plain."

DEFAULT_BASE = 32768
"""The `channel_base` of a network that was given none."""


def is_standard(network: nn.Module | Generator) -> bool:
    """Whether all its layers are of this project's fast classes."""
    homes = {type(module).__module__ for module in network.modules()}
    return all(home.startswith(_OUR_MODULES) and not home.startswith(_PLAIN_MODULES) for home in homes)


def arguments_of(network: Any) -> dict[str, Any]:
    """Its constructor's arguments, all as keywords, and with no `synthesis_kwargs` among them."""
    names = list(inspect.signature(type(network).__init__).parameters)[1:]
    keywords = {**dict(zip(names, network.init_args, strict=False)), **network.init_kwargs}
    nested = keywords.pop("synthesis_kwargs", {})
    return {**nested, **keywords}


def family_of(G: Generator) -> str:
    """`stylegan2`, `stylegan3-t` or `stylegan3-r`."""
    if not isinstance(G, stylegan3.Generator):
        return "stylegan2"
    return "stylegan3-r" if arguments_of(G).get("use_radial_filters") else "stylegan3-t"


def settings_of(G: Generator) -> dict[str, Any]:
    """The values that training would have to be given to build this generator."""
    kwargs, family = arguments_of(G), FAMILIES[family_of(G)]
    return {
        "generator": family.name,
        "cbase": kwargs.get("channel_base", DEFAULT_BASE) // family.widening,
        "cmax": kwargs.get("channel_max", 512) // family.widening,
        "map_depth": G.mapping.num_layers,
        "z_dim": G.z_dim,
        "w_dim": G.w_dim,
    } | (
        {"g_layers": G.synthesis.num_layers}
        if family.is_alias_free
        else {"g_architecture": G.synthesis.b4.architecture}
    )
