"""Sampling one image at a time, at a large size, and in bfloat16."""

from collections.abc import Iterator

import torch

import stylegan
from benchmarks.measure import Figure, best_time, in_fresh_process, peak_mb
from benchmarks.workloads import WORKLOADS, generator
from torch_utils.kernels.cpu.convolution import bfloat16_rate

_BATCH = 8


def live_figures() -> Iterator[Figure]:
    """One image at a time, as in the explorer, against a batch. Both sides draw as many images, in turns."""
    for preset, side, cbase in (
        ("stylegan2", 256, 16384),
        ("stylegan2", 512, 32768),
        ("stylegan3-t", 256, 16384),
        ("stylegan3-t", 512, 32768),
    ):
        G, name = generator(preset, side, cbase), f"{preset} at {side} px"
        _seconds(G, 1, 1)
        turns = [(_seconds(G, 1, _BATCH), _seconds(G, _BATCH, 1)) for _ in range(3 if side == 256 else 2)]
        alone, together = map(min, zip(*turns, strict=True))
        yield Figure(f"Frames a second of {name}, one at a time", _BATCH / alone, "{:.2g}")
        yield Figure(
            f"Time per image of {name}, one at a time against {_BATCH}", alone / together, "{:.2f}x", at_most=1.2
        )


def _seconds(G: torch.nn.Module, batch: int, calls: int) -> float:
    return sum(best_time(lambda: G(torch.randn(batch, 512), None, noise_mode="const"), 1) for _ in range(calls))


def size_figures() -> Iterator[Figure]:
    for preset in ("stylegan2", "stylegan3-t", "stylegan3-r"):
        peak = in_fresh_process(_peak_at_full_size, preset) / 1024
        yield Figure(f"Memory of a process that samples {preset} at 1024 px", peak, "{:.1f} GB", at_most=4)


def _peak_at_full_size(preset: str) -> float:
    _seconds(generator(preset, 1024, 32768), 1, 1)
    return peak_mb()


def bfloat16_figures() -> Iterator[Figure]:
    """The target holds only for a CPU that has instructions for the type."""
    has_it = bfloat16_rate() > 0
    for name in ("generate-stylegan2", "train-stylegan2"):
        parts, seconds = WORKLOADS[name].parts(), []
        for precision in ("fp32", "bf16"):
            with stylegan.use_precision(precision):
                seconds.append(sum(weight * best_time(function, 3) for function, weight in parts))
        label = f"Speed of {name} in bfloat16{'' if has_it else ', which this CPU lacks'}"
        yield Figure(label, seconds[0] / seconds[1], "{:.2f}x", at_least=1.4 if has_it else None)
    for preset in ("stylegan2", "stylegan3-t"):
        G, z = generator(preset), torch.randn(2, 512)
        exact = G(z, None, noise_mode="const")
        with stylegan.use_precision("bf16"):
            error = torch.dist(G(z, None, noise_mode="const"), exact) / exact.norm()
        yield Figure(f"RMS error of an untrained {preset} in bfloat16", error.item(), "{:.1%}")
