"""Feeding real images to the trainer."""

import functools
import multiprocessing
from collections.abc import Generator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from stylegan.data.dataset import Dataset
from torch_utils.sampler import InfiniteSampler
from training.config._config import Config
from training.config.options import TrainingOptions
from training.config.translation import _as_config
from training.runs.interrupts import leave_signals_to_the_trainer


def endless_batches(
    dataset: Dataset, options: Config | TrainingOptions, device: torch.device, start: int = 0
) -> Generator[tuple[Tensor, Tensor], None, None]:
    """Yield this rank's share of each batch on the device, as images in [-1, 1] and their labels.

    `start` is the number of images that a resumed run has already seen.
    """
    config, is_over = _as_config(options), multiprocessing.RawValue("b", 0)
    settings: dict[str, Any] = {
        "worker_init_fn": functools.partial(leave_signals_to_the_trainer, is_over),
        **config.constructors.data_loader_kwargs,
    }
    settings["pin_memory"] = settings.get("pin_memory", False) and device.type == "cuda"
    if not settings.get("num_workers"):
        settings.pop("prefetch_factor", None)
    sampler = InfiniteSampler(dataset, config.rank, config.hardware.gpus, seed=config.start.seed, start=start)
    private = torch.Generator().manual_seed(config.start.seed)  # This leaves the global generator alone.
    try:
        for pixels, labels in DataLoader(
            dataset, config.batch_per_rank, sampler=sampler, generator=private, **settings
        ):
            # Only pinned memory is sure to stay in place until an asynchronous copy has read it.
            pixels, labels = (part.to(device, non_blocking=settings["pin_memory"]) for part in (pixels, labels))
            yield pixels / 127.5 - 1, labels
    finally:
        is_over.value = 1
