"""Setting up the device of one rank."""

import contextlib
from collections.abc import Iterator

import torch

from stylegan.devices import forbid_spilling, pick_device
from stylegan.networks.precision import use_precision
from torch_utils import distributed
from training.options import TrainingOptions


@contextlib.contextmanager
def prepared_device(options: TrainingOptions) -> Iterator[torch.device]:
    """This rank's device, with the options' precision in force inside the block."""
    if options.num_gpus != distributed.world_size():
        raise ValueError(f"num_gpus={options.num_gpus} needs a process group of that size; training.launch makes one")
    device = distributed.own_device(pick_device(options.device))
    if device.type == "cuda":
        torch.cuda.set_device(device)
        forbid_spilling(device)
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, options.cudnn_benchmark
    try:
        with use_precision(options.precision, options.allow_tf32 and device.type == "cuda"):
            yield device
    finally:
        torch.backends.cudnn.benchmark = before
