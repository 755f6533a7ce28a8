"""Sampling in large batches, at a large size, and in bfloat16."""

from collections.abc import Iterator

import torch

import stylegan
from benchmarks.measure import Figure, best_time, in_fresh_process, peak_mb
from benchmarks.workloads import WORKLOADS, generator
from torch_utils.kernels.cpu.convolution import bfloat16_rate


def batch_figures() -> Iterator[Figure]:
    """Both sides make 32 pictures. The best of many short calls would be luckier than one long call."""
    for preset in ("stylegan2", "stylegan3-t"):
        G = generator(preset)
        _seconds(G, 1, 1)
        ratio = _seconds(G, 32, 1) / _seconds(G, 1, 32)
        yield Figure(f"Time per image of {preset} at batch 32, against batch 1", ratio, "{:.2f}x", at_most=1)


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
        yield Figure(label, seconds[0] / seconds[1], "{:.2f}x", at_least=1.5 if has_it else None)
    for preset in ("stylegan2", "stylegan3-t"):
        G, z = generator(preset), torch.randn(2, 512)
        exact = G(z, None, noise_mode="const")
        with stylegan.use_precision("bf16"):
            error = torch.dist(G(z, None, noise_mode="const"), exact) / exact.norm()
        yield Figure(f"RMS error of an untrained {preset} in bfloat16", error.item(), "{:.1%}")
