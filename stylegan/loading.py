"""From a file to a generator that is ready to call."""

import os
from typing import Any

import torch

from dnnlib.errors import InputError
from stylegan.cross_check import cross_check
from stylegan.devices import pick_device
from stylegan.formats.snapshot import read_snapshot


def load(source: str | os.PathLike[str], device: str | torch.device = "cpu") -> Any:
    """The averaged generator `G_ema` in a snapshot, frozen and in evaluation mode. No code in the file is run.

    `source` is a path, a URL or a published name. `device` may be `auto`.
    """
    target = pick_device(device)
    G = read_snapshot(source)["G_ema"]
    if not isinstance(G, torch.nn.Module):
        raise InputError(f"{source} has no G_ema. Use legacy.load_network_pkl to get at its other networks.")
    cross_check(G.requires_grad_(False).eval().to(target))
    return G
