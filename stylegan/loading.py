"""From a file to a generator that is ready to call, and back."""

import os
from typing import Any

import torch

from dnnlib.errors import InputError
from stylegan.cross_check import cross_check
from stylegan.devices import pick_device
from stylegan.formats.snapshot import export_snapshot, read_snapshot


def load(
    source: str | os.PathLike[str],
    device: str | torch.device = "cpu",
    *,
    trust_code: bool | None = None,
    channel_order: str | None = None,
) -> Any:
    """The averaged generator `G_ema` in any supported file, frozen and in evaluation mode.

    `source` is a path, a URL, a published name, or a folder of training runs for its newest snapshot. `device` may be
    `auto`. No code in the file is run without `trust_code`. `channel_order` is `rgb` or `bgr`, for an MMGeneration
    file that is converted wrongly.
    """
    target = pick_device(device)
    G = read_snapshot(source, trust_code=trust_code, channel_order=channel_order, needs_discriminator=False)["G_ema"]
    if not isinstance(G, torch.nn.Module):
        raise InputError(f"{source} has no generator. Use legacy.load_network_pkl to get at its other networks.")
    cross_check(G.requires_grad_(False).eval().to(target))
    return G


def export(path: str | os.PathLike[str], G: torch.nn.Module, *, truncation_psi: float = 1) -> None:
    """Save a generator alone, in the format that the suffix names: `.safetensors`, `.pkl`, `.pt` or `.onnx`.

    `.pt` is rosinality's. Only the last has `truncation_psi` built in.
    """
    export_snapshot(path, {"G": G, "D": None, "G_ema": G}, truncation_psi)
