"""Writes `.pkl` snapshots, which NVIDIA's code and its forks can open too."""

import copy
import os
import pickle
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from dnnlib.files import atomic_write
from stylegan.formats import reading
from stylegan.formats._checksums import write_with_checksum
from stylegan.networks.discriminator import Discriminator
from torch_utils.persistence import is_persistent

_PROTOCOL = 4  # This is the newest protocol of Python 3.7, which NVIDIA's code supports.


def write_snapshot(path: str | os.PathLike[str], contents: Mapping[str, Any]) -> None:
    """Pickle a snapshot dict. The file appears whole or not at all.

    Its networks are stored on the CPU, in evaluation mode and without gradients. Those in `contents` are not changed.
    """
    D = contents.get("D")
    if isinstance(D, nn.Module) and not is_persistent(D):
        # A reader could not import this discriminator's class, and some layers cannot be pickled. So only its tensors
        # are stored, which is enough for fine-tuning.
        contents = {**contents, "D": None, "D_state": {name: t.cpu().clone() for name, t in D.state_dict().items()}}
    stored = {
        key: copy.deepcopy(value).requires_grad_(False).eval().cpu() if isinstance(value, nn.Module) else value
        for key, value in contents.items()
    }
    if "D" in stored and stored["D"] is None:
        with torch.random.fork_rng(devices=[]):
            stand_in = Discriminator(0, 8, 1, channel_max=1).requires_grad_(False).eval()
        stored |= {"D": stand_in, reading.STAND_IN: True}
    with atomic_write(path, durable=True) as file:
        write_with_checksum(file, pickle.dumps(stored, _PROTOCOL))
