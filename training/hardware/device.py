"""Setting up the device of one rank."""

import contextlib
from collections.abc import Iterator

import torch

from stylegan.devices import forbid_spilling, pick_device
from stylegan.networks.precision import use_precision
from torch_utils import distributed
from training.config._config import Config
from training.config.options import TrainingOptions
from training.config.translation import _as_config


@contextlib.contextmanager
def prepared_device(options: Config | TrainingOptions) -> Iterator[torch.device]:
    """This rank's device, with its precision in force inside the block."""
    hardware = _as_config(options).hardware
    if hardware.gpus != distributed.world_size():
        raise ValueError(f"num_gpus={hardware.gpus} needs a process group of that size; training.launch makes one")
    device = distributed.own_device(pick_device(hardware.device))
    if device.type == "cuda":
        torch.cuda.set_device(device)
        forbid_spilling(device)
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, not hardware.nobench
    try:
        with use_precision(hardware.precision, hardware.allow_tf32 and device.type == "cuda"):
            yield device
    finally:
        torch.backends.cudnn.benchmark = before
