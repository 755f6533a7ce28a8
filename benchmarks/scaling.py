"""Sampling in large batches, at a large size, and in bfloat16."""

from collections.abc import Iterator

import torch

import stylegan
from benchmarks.measure import Figure, best_time, in_fresh_process, peak_mb
from benchmarks.workloads import WORKLOADS, generator
from torch_utils.kernels.cpu.convolution import bfloat16_rate


def batch_figures() -> Iterator[Figure]:
    for preset in ("stylegan2", "stylegan3-t"):
        G = generator(preset)
        one, many = (_seconds_per_image(G, batch, repeats) for batch, repeats in ((1, 8), (32, 2)))
        yield Figure(f"Time per image of {preset} at batch 32, against batch 1", many / one, "{:.2f}x", at_most=1)


def _seconds_per_image(G: torch.nn.Module, batch: int, repeats: int) -> float:
    z = torch.randn(batch, 512)
    return best_time(lambda: G(z, None, noise_mode="const"), repeats) / batch


def size_figures() -> Iterator[Figure]:
    for preset in ("stylegan2", "stylegan3-t", "stylegan3-r"):
        peak = in_fresh_process(_peak_at_full_size, preset) / 1024
        yield Figure(f"Memory of a process that samples {preset} at 1024 px", peak, "{:.1f} GB", at_most=4)


def _peak_at_full_size(preset: str) -> float:
    _seconds_per_image(generator(preset, 1024, 32768), 1, 1)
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
