"""Filling a network from a trained one of another size, channel count or class count."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stylegan.adaptation import channels, classes
from stylegan.adaptation._base import adapt_base
from stylegan.networks import stylegan3
from stylegan.networks.arguments import is_standard


class Ledger(NamedTuple):
    """The target's tensors, by where they come from, and those of the source that have no place in it."""

    kept: list[str]
    adapted: list[str]
    new: list[str]
    dropped: list[str]


def compare(source: Any, target: Any) -> Ledger:
    """From the shapes alone, so `target` may be on the meta device."""
    stored, wanted = _by_role(source, target), _by_role(target, source)
    ledger = Ledger([], [], [], [name for role, (name, _) in stored.items() if role not in wanted])
    for role, (name, tensor) in wanted.items():
        fits = role in stored and stored[role][1].shape == tensor.shape
        (ledger.kept if fits else ledger.adapted if role in stored else ledger.new).append(name)
    return ledger


@torch.no_grad()
def adapt(source: Any, target: Any) -> None:
    """Make `target` compute what `source` does, as far as that can be done by moving weights.

    For a generator of another resolution, `imitation.imitate` does the rest.
    """
    stored = _by_role(source, target)
    for role, (name, tensor) in _by_role(target, source).items():
        if role in stored:
            _copy_overlap(stored[role][1], tensor, mute_new_inputs=name.endswith("weight"))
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
    """StyleGAN3 names a layer after its size and width, and designs its filters for the resolution."""
    rescaled = isinstance(network, stylegan3.Generator) and network.img_resolution != other.img_resolution
    return {
        re.sub(r"\.(L\d+)_\d+_\d+\.", r".\1.", name): (name, tensor)
        for name, tensor in network.state_dict().items()
        if not (rescaled and name.endswith("_filter"))
    }


def _copy_overlap(source: Tensor, target: Tensor, mute_new_inputs: bool) -> None:
    shared = tuple(slice(min(sizes)) for sizes in zip(source.shape, target.shape, strict=True))
    if mute_new_inputs and target.ndim > 1:
        target[shared[0]] = 0
    target[shared] = source[shared].to(target.device)
