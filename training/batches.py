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
from training.interrupts import leave_signals_to_the_trainer
from training.options import TrainingOptions


def endless_batches(
    dataset: Dataset, options: TrainingOptions, device: torch.device, start: int = 0
) -> Generator[tuple[Tensor, Tensor], None, None]:
    """This rank's share of each batch, on the device: images in [-1, 1], and labels. `start` have been seen."""
    is_over = multiprocessing.RawValue("b", 0)
    settings: dict[str, Any] = {
        "worker_init_fn": functools.partial(leave_signals_to_the_trainer, is_over),
        **options.data_loader_kwargs,
    }
    settings["pin_memory"] = settings.get("pin_memory", False) and device.type == "cuda"
    if not settings.get("num_workers"):
        settings.pop("prefetch_factor", None)
    sampler = InfiniteSampler(dataset, options.rank, options.num_gpus, seed=options.random_seed, start=start)
    private = torch.Generator().manual_seed(options.random_seed)  # Or the loader would draw from the trainer's.
    try:
        for pixels, labels in DataLoader(
            dataset, options.batch_per_rank, sampler=sampler, generator=private, **settings
        ):
            # Only pinned memory is sure to stay in place until an asynchronous copy has read it.
            pixels, labels = (part.to(device, non_blocking=settings["pin_memory"]) for part in (pixels, labels))
            yield pixels / 127.5 - 1, labels
    finally:
        is_over.value = 1
