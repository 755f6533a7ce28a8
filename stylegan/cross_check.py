"""Comparing a device's first image with the CPU's, because PyTorch on MPS has silently returned flat grey images."""

import copy
from typing import Any
from weakref import WeakKeyDictionary

import torch

from dnnlib.errors import UserError
from stylegan._protocol import Generator

DOUBTED_DEVICES = {"mps"}

_TOLERANCE = 0.02  # The mean difference allowed, relative to the image's mean magnitude. Both images are in float32.
_largest_checked: "WeakKeyDictionary[Any, int]" = WeakKeyDictionary()


@torch.no_grad()
def cross_check(G: Generator, batch: int = 1) -> None:
    """Raise `UserError` if `G` is on one of the `DOUBTED_DEVICES` and its output there differs from the CPU's.

    Such faults can depend on the batch size, so the check is repeated for each larger `batch`.
    """
    device = next(G.parameters()).device
    if device.type not in DOUBTED_DEVICES or _largest_checked.get(G, 0) >= batch:
        return
    z = torch.randn(batch, G.z_dim, generator=torch.Generator().manual_seed(0), device="cpu")
    c = torch.eye(1, G.c_dim, device="cpu").repeat(batch, 1)
    got = G(z.to(device), c.to(device), noise_mode="const", force_fp32=True)[:1].cpu()
    expected = copy.deepcopy(G).cpu()(z[:1], c[:1], noise_mode="const", force_fp32=True)
    if not torch.isfinite(expected).all():
        return  # The weights are at fault, not the device.
    if not (got - expected).abs().mean() <= _TOLERANCE * expected.abs().mean():
        raise UserError(
            f"On {device.type}, PyTorch {torch.__version__} draws another image with this network than on the CPU. "
            "Update PyTorch and the operating system, or use --device=cpu."
        )
    _largest_checked[G] = batch
