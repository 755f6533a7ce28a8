"""Replaces networks that run a file's own code with our classes, where both compute the same outputs.

`--trust-code` loads the file's classes, with everything that a fork has added to them. Fine-tuning and most export
formats need our classes. The equivalent network made of our classes is called the standard twin.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from stylegan._shapes import image_shape
from stylegan.formats import records
from stylegan.networks.arguments import is_standard

_TOLERANCE = 1e-3  # This is relative to the largest output. Rounding errors are about 100 times smaller.
_SAMPLES = 2


def with_standard_twins(snapshot: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each network with its standard twin, if its tensors fit one and the outputs agree."""
    return {key: _twin_of(value) if isinstance(value, nn.Module) else value for key, value in snapshot.items()}


def _twin_of(network: nn.Module) -> nn.Module:
    if is_standard(network) or not _has_embedded_code(network):
        return network
    try:
        twin = _rebuilt(network)
        theirs, ours = _outputs(network, twin), _outputs(twin, twin)
    except Exception:  # The tensors or the call signature are not standard. The file's code may raise anything.
        return network
    is_same = theirs.shape == ours.shape and (theirs - ours).abs().max() <= _TOLERANCE * theirs.abs().max()
    return twin if is_same else network


def _has_embedded_code(network: nn.Module) -> bool:
    """Whether any class came from source in the file. A class that the user imported is never replaced."""
    return any(type(module).__module__.startswith("_embedded_") for module in network.modules())


def _rebuilt(module: nn.Module) -> nn.Module:
    children = {name: _rebuilt(child) for name, child in module.named_children()}
    return records.rebuild(type(module).__name__, vars(module) | {"_modules": children})


@torch.no_grad()
def _outputs(network: Any, standard: Any) -> Tensor:
    """Run `network` on fixed inputs, whose shapes are taken from the `standard` network."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if not hasattr(standard, "c_dim"):
            return standard.p  # An augmentation pipeline is random, and only its settings are ever reused.
        labels = torch.eye(_SAMPLES, standard.c_dim)
        if hasattr(standard, "synthesis"):
            return network(torch.randn(_SAMPLES, standard.z_dim), labels, noise_mode="const")
        return network(torch.randn(_SAMPLES, *image_shape(standard)), labels)
