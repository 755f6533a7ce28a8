"""Trains for a few steps on noise, to learn a configuration's speed and memory on a device."""

import contextlib
import gc
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from stylegan.data.dataset import Dataset
from stylegan.devices import synchronize
from training.config.translation import options_for_shape
from training.hardware.device import prepared_device
from training.trainer import OutOfMemory, Trainer

_STEPS = 16  # In so many steps, each lazy regulariser runs as often as it does on average.
_GRAPH_SECONDS = 80


class Configuration(NamedTuple):
    preset: str
    resolution: int
    batch: int
    cbase: int = 32768
    cuda_graphs: bool = False


class Outcome(NamedTuple):
    batch: int  # Less than asked for, if that did not fit.
    sec_per_kimg: float
    peak_gib: float
    waits: int  # How often the steps waited for the device. It should be never.
    is_finite: bool


CONFIGURATIONS = [
    configuration
    for side, batch in ((128, 32), (256, 16), (1024, 4))
    for configuration in (
        Configuration("stylegan2", side, batch, cbase=32768 if side == 1024 else 16384),
        Configuration("stylegan3-t", side, batch),
        Configuration("stylegan3-r", side, batch),
    )
]
"""The configurations whose speed NVIDIA published, quickest first. `batch` is the part of 32 that is taken at once."""


def try_all(device: torch.device, deadline: float) -> Iterator[tuple[Configuration, Outcome | str]]:
    """Yield each configuration with its outcome, or with "time" or "memory" if that ran out.

    Graphs come last, as a recording that fails may leave the device unusable. Some time is kept for them.
    """
    runs = [(configuration, deadline - _GRAPH_SECONDS) for configuration in CONFIGURATIONS]
    if device.type == "cuda":
        runs += [(configuration._replace(cuda_graphs=True), deadline) for configuration in CONFIGURATIONS]
    for configuration, limit in runs:
        outcome = try_training(configuration, device, limit)
        yield configuration, outcome or ("time" if time.monotonic() > limit else "memory")


def try_training(
    configuration: Configuration, device: torch.device, deadline: float, **settings: Any
) -> Outcome | None:
    """`None` if even one image does not fit, or if `time.monotonic` passes `deadline` first. `settings` are flags."""
    batch = configuration.batch
    while batch and time.monotonic() < deadline:
        with contextlib.suppress(torch.cuda.OutOfMemoryError, OutOfMemory):
            return _train(configuration._replace(batch=batch), device, deadline, settings)
        batch //= 2
    return None


@contextlib.contextmanager
def _warmed_up(
    configuration: Configuration, device: torch.device, **more: Any
) -> Iterator[tuple[Trainer, Callable[[], None]]]:
    """Yield a trainer that has already run every phase once, and a function that takes one more step."""
    flags: dict[str, Any] = configuration._asdict() | more
    side, preset = flags.pop("resolution"), flags.pop("preset")
    # With the blur gone, as it is for nearly all of a run.
    options = options_for_shape(side, cfg=preset, **flags, map_depth=2, blur_init_sigma=0, device=str(device))
    dataset = Dataset("noise", [1, 3, side, side])
    gc.collect()
    with prepared_device(options) as device:
        trainer, batch = Trainer(options, dataset, device), configuration.batch
        reals = torch.rand(batch, 3, side, side, device=device) * 2 - 1, torch.zeros(batch, 0, device=device)
        trainer.step(*reals)
        yield trainer, lambda: trainer.step(*reals)


def _train(
    configuration: Configuration, device: torch.device, deadline: float, settings: dict[str, Any]
) -> Outcome | None:
    with _warmed_up(configuration, device, **settings) as (trainer, step):
        device = trainer.device
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        synchronize(device)
        start = time.perf_counter()
        with _counting_waits(device) as waits:
            for _ in range(_STEPS):
                if time.monotonic() > deadline:
                    return None
                step()
        synchronize(device)
        sec_per_kimg = 1000 * (time.perf_counter() - start) / (_STEPS * configuration.batch)
        peak = trainer.peak_bytes() / 2**30
        trainer.release_memory()
        with torch.no_grad():
            z, c = trainer.draw_inputs(trainer.micro_batch)
            is_finite = bool(trainer.D(trainer.G(z, c), c).isfinite().all())
    return Outcome(trainer.micro_batch, sec_per_kimg, peak, len(waits), is_finite)


@contextlib.contextmanager
def _counting_waits(device: torch.device) -> Iterator[list[warnings.WarningMessage]]:
    """A list that gets PyTorch's warning for each wait, once the block has ended."""
    waits: list[warnings.WarningMessage] = []
    if device.type != "cuda":
        yield waits
        return
    with warnings.catch_warnings(record=True) as caught, contextlib.ExitStack() as stack:
        warnings.simplefilter("always")
        stack.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
        torch.cuda.set_sync_debug_mode("warn")
        torch.ones((), device=device).item()  # Shows how this release words the warning.
        wording = str(caught.pop().message)[:30]
        yield waits
    waits += [warning for warning in caught if str(warning.message).startswith(wording)]
