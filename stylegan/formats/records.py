"""Rebuilds the modules in a network pickle as instances of our own classes.

A pickle stores each module as a record: its class name, its source code and its state. Our class of that name is built
on the meta device from the stored constructor arguments, and then takes over the stored tensors and attributes. A
record that does not fit comes from a fork that computes something else, and is refused.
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
_MEMBER_DICTS = ("_parameters", "_buffers", "_modules")

# Only fully connected layers show whether stylegan2-ada-pytorch (the older edition) or stylegan3 wrote the file.
# Children are rebuilt before their parents, so the parents look the answer up here.
_from_older_edition: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()


class _Mismatch(Exception):
    pass


def rebuild(class_name: str, state: dict[str, Any]) -> nn.Module:
    """Return the module that a record describes. Raises `InputError` if none of our classes fits it."""
    state = unfrozen(class_name, without_numpy(state))
    older = class_name == "FullyConnectedLayer" and "in_features" not in state
    older = older or any(child in _from_older_edition for child in _entries(state, "_modules").values())
    reasons = []
    for cls in _candidates(class_name, state):
        try:
            module = _fill(_skeleton(cls, state, older), state)
        except _Mismatch as mismatch:
            reasons.append(str(mismatch))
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
    """List our classes of this name, the likelier one first. StyleGAN2 and StyleGAN3 share their class names."""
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
        raise _Mismatch(f"was built with arguments that we do not know ({error})") from error


def _fill(module: nn.Module, state: dict[str, Any]) -> nn.Module:
    expected, stored = _entries(vars(module), *_MEMBER_DICTS), _entries(state, *_MEMBER_DICTS)
    if unknown := stored.keys() - expected.keys():
        raise _Mismatch(f"also holds {', '.join(sorted(unknown))}")
    if missing := expected.keys() - stored.keys():
        raise _Mismatch(f"has no {', '.join(sorted(missing))}")
    if any(state[name] for name in state if name.endswith("_hooks")):
        raise _Mismatch("has hooks")
    for name, model in expected.items():
        if isinstance(model, nn.Module):
            if not isinstance(stored[name], nn.Module):
                raise _Mismatch(f"has a {name} that is no layer")
            _adopt(stored[name], model)
        elif not isinstance(stored[name], Tensor):
            raise _Mismatch(f"has a {name} that is no tensor")
        elif stored[name].shape != model.shape:
            raise _Mismatch(f"has a {name} of shape {list(stored[name].shape)} in place of {list(model.shape)}")

    for name, value in state.items():
        if name in (*_MEMBER_DICTS, "training"):
            vars(module)[name] = value
        elif not name.startswith("_") and not hasattr(type(module), name):
            _edits.set_attribute(module, name, value)
    return module


def _adopt(child: nn.Module, model: nn.Module) -> None:
    """Change the class of `child` to the subclass that its parent expects, as `model` shows.

    StyleGAN3's fully connected layers and mapping network cannot be told from StyleGAN2's until their parent is known.
    """
    if type(child) in _CLASSES and type(model) is not type(child) and isinstance(model, type(child)):
        child.__class__ = type(model)
        for name, grandchild in child.named_children():
            _adopt(grandchild, getattr(model, name, grandchild))


_register_rebuilder(rebuild, is_known)
