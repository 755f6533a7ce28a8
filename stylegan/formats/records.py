"""Turns the records of a network pickle into our own modules.

A record's class is built, without data, from the stored constructor arguments, and then takes over the stored tensors
and attributes. What does not fit belongs to a fork with other mathematics, and is refused.
"""

import weakref
from typing import Any

from torch import Tensor, nn

from dnnlib import trust
from dnnlib.errors import InputError
from stylegan.augment import AugmentPipe
from stylegan.formats import _edits
from stylegan.formats._frozen_layers import unfrozen
from stylegan.formats._rectangles import own_arguments
from stylegan.formats.assembly import skeleton
from stylegan.formats.known_sources import is_known
from stylegan.networks import discriminator, layers, mapping, older_edition, stylegan2, stylegan3
from torch_utils.persistence import _register_rebuilder, without_numpy

__all__ = ["is_known", "rebuild"]

_CLASSES: tuple[type[nn.Module], ...] = (
    layers.FullyConnectedLayer,
    layers.Conv2dLayer,
    mapping.MappingNetwork,
    stylegan2.SynthesisLayer,
    stylegan2.ToRGBLayer,
    stylegan2.SynthesisBlock,
    stylegan2.SynthesisNetwork,
    stylegan2.Generator,
    stylegan3.FullyConnectedLayer,
    stylegan3.MappingNetwork,
    stylegan3.SynthesisInput,
    stylegan3.SynthesisLayer,
    stylegan3.SynthesisNetwork,
    stylegan3.Generator,
    discriminator.DiscriminatorBlock,
    discriminator.MinibatchStdLayer,
    discriminator.DiscriminatorEpilogue,
    discriminator.Discriminator,
    AugmentPipe,
)
_TABLES = ("_parameters", "_buffers", "_modules")

# Records arrive leaves first, and only dense layers show which edition wrote them.
_from_older_edition: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()


class _Misfit(Exception):
    pass


def rebuild(class_name: str, state: dict[str, Any]) -> nn.Module:
    """The module that a record describes."""
    state = unfrozen(class_name, without_numpy(state))
    older = class_name == "FullyConnectedLayer" and "in_features" not in state
    older = older or any(child in _from_older_edition for child in _entries(state, "_modules").values())
    reasons = []
    for cls in _candidates(class_name, state):
        try:
            module = _fill(_skeleton(cls, state, older), state)
        except _Misfit as misfit:
            reasons.append(str(misfit))
            continue
        if older:
            _from_older_edition.add(module)
        return module
    raise InputError(
        f"The network is not a standard StyleGAN2 or StyleGAN3, or the file is damaged: its {class_name} "
        f"{reasons[0] if reasons else 'is a class that they do not have'}. Nothing in the file was run. "
        f"{trust.ADVICE}"
    )


def _candidates(class_name: str, state: dict[str, Any]) -> list[type[nn.Module]]:
    """Both generators use the same class names. The likelier class comes first."""
    classes = [cls for cls in _CLASSES if cls.__name__ == class_name]
    children = _entries(state, "_modules")
    alias_free = "input" in children or "magnitude_ema" in _entries(state, "_buffers")
    alias_free = alias_free or isinstance(children.get("synthesis"), stylegan3.SynthesisNetwork)
    return classes[::-1] if alias_free else classes


def _entries(state: dict[str, Any], *tables: str) -> dict[str, Any]:
    return {name: item for table in tables for name, item in state.get(table, {}).items() if item is not None}


def _skeleton(cls: type[nn.Module], state: dict[str, Any], older: bool) -> nn.Module:
    try:
        args, kwargs = own_arguments(cls, state)
        if older:
            args, kwargs = (), older_edition.spell_out(cls, args, kwargs)
        return skeleton(cls, args, kwargs)
    except (TypeError, ValueError) as error:
        raise _Misfit(f"was built with arguments that we do not know ({error})") from error


def _fill(module: nn.Module, state: dict[str, Any]) -> nn.Module:
    expected, stored = _entries(vars(module), *_TABLES), _entries(state, *_TABLES)
    if unknown := stored.keys() - expected.keys():
        raise _Misfit(f"also holds {', '.join(sorted(unknown))}")
    if missing := expected.keys() - stored.keys():
        raise _Misfit(f"has no {', '.join(sorted(missing))}")
    if any(state[name] for name in state if name.endswith("_hooks")):
        raise _Misfit("has hooks")
    for name, model in expected.items():
        if isinstance(model, nn.Module):
            if not isinstance(stored[name], nn.Module):
                raise _Misfit(f"has a {name} that is no layer")
            _adopt(stored[name], model)
        elif not isinstance(stored[name], Tensor):
            raise _Misfit(f"has a {name} that is no tensor")
        elif stored[name].shape != model.shape:
            raise _Misfit(f"has a {name} of shape {list(stored[name].shape)} in place of {list(model.shape)}")

    for name, value in state.items():
        if name in (*_TABLES, "training"):
            vars(module)[name] = value
        elif not name.startswith("_") and not hasattr(type(module), name):
            _edits.set_attribute(module, name, value)
    return module


def _adopt(child: nn.Module, model: nn.Module) -> None:
    """Alone, StyleGAN3's dense layers and mapping network cannot be told from StyleGAN2's. Their parent knows."""
    if type(child) in _CLASSES and type(model) is not type(child) and isinstance(model, type(child)):
        child.__class__ = type(model)
        for name, grandchild in child.named_children():
            _adopt(grandchild, getattr(model, name, grandchild))


_register_rebuilder(rebuild, is_known)
