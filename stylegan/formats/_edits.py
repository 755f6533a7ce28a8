"""Handles attributes in a model file that differ from the constructor arguments of their layers.

Users edit attributes on purpose, as in `layer.use_noise = False`. In a file without a checksum, damage can change them
too, so a generator with such attributes is checked before it is returned.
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
    """Convert arrays and tuples to lists, so that equal values compare equal."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def check_generator(G: Any) -> None:
    """Raise `Damaged` if `G` has edited attributes and cannot run. The trial run is on the meta device."""
    if not any(module in _edited for module in G.modules()):
        return
    shapes = {name: tensor.to("meta") for name, tensor in itertools.chain(G.named_parameters(), G.named_buffers())}
    try:
        z, c = (torch.empty(1, size, device="meta") for size in (G.z_dim, G.c_dim))
        torch.func.functional_call(G, shapes, (z, c), {"truncation_psi": 0.5, "noise_mode": "const"})
    except Exception as error:
        raise Damaged(f"its generator cannot run: {type(error).__name__}: {first_line(error)}") from error
