"""Attributes in a model file that differ from what its layers were built with.

Users edit them, as in `layer.use_noise = False`. In a file without a checksum, damage does too.
"""

import itertools
import weakref
from typing import Any

import numpy as np
import torch
from torch import nn

from dnnlib.errors import first_line
from stylegan.formats._checksums import Damaged

_edited: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()


def set_attribute(module: nn.Module, name: str, value: Any) -> None:
    own = vars(module)
    if name in own and _plain(own[name]) != _plain(value):
        _edited.add(module)
    own[name] = np.array(value) if isinstance(own.get(name), np.ndarray) else value


def _plain(value: Any) -> Any:
    """The same for an array, a tuple and a list."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def check_generator(G: Any) -> None:
    """If it was edited, try it on shapes alone, which takes no memory."""
    if not any(module in _edited for module in G.modules()):
        return
    shapes = {name: tensor.to("meta") for name, tensor in itertools.chain(G.named_parameters(), G.named_buffers())}
    try:
        z, c = (torch.empty(1, size, device="meta") for size in (G.z_dim, G.c_dim))
        torch.func.functional_call(G, shapes, (z, c), {"truncation_psi": 0.5, "noise_mode": "const"})
    except Exception as error:
        raise Damaged(f"its generator cannot run: {type(error).__name__}: {first_line(error)}") from error
