"""Initialising a network from a trained one that has another resolution, channel count or number of classes."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stylegan.adaptation import channels, classes
from stylegan.adaptation._init_res import adapt_base
from stylegan.networks import stylegan3
from stylegan.networks.arguments import is_standard


class Ledger(NamedTuple):
    """The names of the target's tensors, grouped by their origin, and of the source's tensors that are dropped."""

    kept: list[str]
    adapted: list[str]
    new: list[str]
    dropped: list[str]


def compare(source: Any, target: Any) -> Ledger:
    """Report what `adapt` would do with each tensor. Only shapes are read, so `target` may be on the meta device."""
    stored, wanted = _by_role(source, target), _by_role(target, source)
    ledger = Ledger([], [], [], [name for role, (name, _) in stored.items() if role not in wanted])
    for role, (name, tensor) in wanted.items():
        fits = role in stored and stored[role][1].shape == tensor.shape
        (ledger.kept if fits else ledger.adapted if role in stored else ledger.new).append(name)
    return ledger


@torch.no_grad()
def adapt(source: Any, target: Any) -> None:
    """Copy and convert the weights of `source` so that `target` computes the same, as far as that is possible.

    A generator of another resolution may also need `imitation.imitate` afterwards.
    """
    stored = _by_role(source, target)
    for role, (name, tensor) in _by_role(target, source).items():
        if role in stored:
            _copy_overlap(stored[role][1], tensor, zero_new_inputs=name.endswith("weight"))
    if not (is_standard(source) and is_standard(target)):
        return
    adapt_base(source, target)
    if hasattr(target, "synthesis"):
        channels.adapt_outputs(source, target)
        classes.adapt_generator(source, target)
    else:
        channels.adapt_inputs(source, target)
        classes.adapt_discriminator(source, target)


def _by_role(network: nn.Module, other: Any) -> Mapping[str, tuple[str, Tensor]]:
    """Return the network's names and tensors, under keys that match between networks of different resolutions.

    StyleGAN3 puts a layer's size and width in its name, so those are removed. Its filters depend on the resolution, so
    they are left out if `other` has a different one.
    """
    rescaled = isinstance(network, stylegan3.Generator) and network.img_resolution != other.img_resolution
    return {
        re.sub(r"\.(L\d+)_\d+_\d+\.", r".\1.", name): (name, tensor)
        for name, tensor in network.state_dict().items()
        if not (rescaled and name.endswith("_filter"))
    }


def _copy_overlap(source: Tensor, target: Tensor, zero_new_inputs: bool) -> None:
    shared = tuple(slice(min(sizes)) for sizes in zip(source.shape, target.shape, strict=True))
    if zero_new_inputs and target.ndim > 1:
        target[shared[0]] = 0
    target[shared] = source[shared].to(target.device)
