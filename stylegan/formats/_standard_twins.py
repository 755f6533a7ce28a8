"""Networks that run a file's own code, as our classes wherever that code computes what ours does.

`--trust-code` gives the file's classes, with all that a fork has added to them. Fine-tuning and most exports need ours.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from stylegan._shapes import image_shape
from stylegan.formats import records
from stylegan.networks.arguments import is_standard

_TOLERANCE = 1e-3  # Relative to the largest output. Another order of evaluation differs by a hundredth of that.
_SAMPLES = 2


def with_standard_twins(snapshot: Mapping[str, Any]) -> dict[str, Any]:
    """A network stays as it is unless its tensors fit a standard one, and that gives the same outputs."""
    return {key: _twin_of(value) if isinstance(value, nn.Module) else value for key, value in snapshot.items()}


def _twin_of(network: nn.Module) -> nn.Module:
    if is_standard(network) or not _has_embedded_code(network):
        return network
    try:
        twin = _rebuilt(network)
        theirs, ours = _outputs(network, twin), _outputs(twin, twin)
    except Exception:  # Other tensors, or other arguments than the standard call's. The file's code can fail anyhow.
        return network
    is_same = theirs.shape == ours.shape and (theirs - ours).abs().max() <= _TOLERANCE * theirs.abs().max()
    return twin if is_same else network


def _has_embedded_code(network: nn.Module) -> bool:
    """As opposed to a class that the user has imported, and so means to use."""
    return any(type(module).__module__.startswith("_embedded_") for module in network.modules())


def _rebuilt(module: nn.Module) -> nn.Module:
    children = {name: _rebuilt(child) for name, child in module.named_children()}
    return records.rebuild(type(module).__name__, vars(module) | {"_modules": children})


@torch.no_grad()
def _outputs(network: Any, standard: Any) -> Tensor:
    """For fixed inputs, whose shapes the `standard` network tells."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if not hasattr(standard, "c_dim"):
            return standard.p  # An augmentation pipeline draws at random. Only its settings are ever carried over.
        labels = torch.eye(_SAMPLES, standard.c_dim)
        if hasattr(standard, "synthesis"):
            return network(torch.randn(_SAMPLES, standard.z_dim), labels, noise_mode="const")
        return network(torch.randn(_SAMPLES, *image_shape(standard)), labels)
