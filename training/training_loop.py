"""The loop around the trainer."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import torch

from dnnlib.names import construct_class_by_name
from stylegan.devices import pick_device
from stylegan.networks.precision import use_precision
from torch_utils import distributed
from training.batches import endless_batches
from training.grids import save_image_grid, setup_snapshot_image_grid
from training.options import TrainingOptions
from training.reporting import Reporter, RunDirectory
from training.ticks import Ticks
from training.trainer import Trainer

__all__ = ["save_image_grid", "setup_snapshot_image_grid", "training_loop"]


def training_loop(**keywords: Any) -> None:
    """Train in this process, as one of `num_gpus`. The keywords are the fields of `TrainingOptions`."""
    started, options = time.perf_counter(), TrainingOptions(**keywords)
    with contextlib.ExitStack() as stack:
        device = stack.enter_context(prepared_device(options))
        dataset = stack.enter_context(contextlib.closing(construct_class_by_name(**options.training_set_kwargs)))
        batches = stack.enter_context(contextlib.closing(endless_batches(dataset, options, device)))
        trainer = Trainer(options, dataset, device)
        reporter = stack.enter_context(RunDirectory(trainer) if options.rank == 0 else Reporter())
        ticks = Ticks(trainer, started)

        _tell_caller(trainer)
        done = False
        while not done:
            ticks.begin()
            while True:
                trainer.step(*next(batches))
                reporter.advance()
                done = trainer.nimg >= round(1000 * options.total_kimg)
                if done or ticks.is_due():
                    break
            reporter.log(ticks.end())
            done = done or _caller_aborts(trainer)
            if ticks.is_multiple_of(options.image_snapshot_ticks, or_last=done):
                reporter.save_samples()
            if ticks.is_multiple_of(options.network_snapshot_ticks, or_last=done):
                reporter.save_networks()
            _tell_caller(trainer)


@contextlib.contextmanager
def prepared_device(options: TrainingOptions) -> Iterator[torch.device]:
    """This rank's device, with the options' precision in force inside the block."""
    if options.num_gpus != distributed.world_size():
        raise ValueError(f"num_gpus={options.num_gpus} needs a process group of that size; training.launch makes one")
    device = pick_device(options.device)
    if device.type == "cuda":
        device = torch.device("cuda", (device.index or 0) + options.rank)
        torch.cuda.set_device(device)
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, options.cudnn_benchmark
    try:
        with use_precision(options.precision, options.allow_tf32):
            yield device
    finally:
        torch.backends.cudnn.benchmark = before


def _tell_caller(trainer: Trainer) -> None:
    if trainer.options.progress_fn:
        trainer.options.progress_fn(trainer.nimg // 1000, trainer.options.total_kimg)


def _caller_aborts(trainer: Trainer) -> bool:
    """If any rank is told to stop, all do."""
    abort = trainer.options.abort_fn
    return abort is not None and bool(distributed.sum_(torch.tensor(int(abort()), device=trainer.device)))
