"""Clocks and gauges."""

import resource
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F

from benchmarks.workloads import Workload


class Result(NamedTuple):
    seconds_per_image: float
    peak_mb: float  # Above what the imports take.


def best_time(function: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def dense_rate() -> float:
    """GFLOP/s of a convolution that suits the machine as well as any: the yardstick for all shares."""
    x = torch.randn(4, 256, 64, 64).contiguous(memory_format=torch.channels_last)
    weight = torch.randn(256, 256, 3, 3).contiguous(memory_format=torch.channels_last)
    return 2 * x.numel() * weight[0].numel() / 1e9 / best_time(lambda: F.conv2d(x, weight, padding=1), 20)


def measure(workload: Workload, repeats: int) -> Result:
    """Call this in a fresh process, or an earlier peak of memory hides this one."""
    before = peak_mb()
    seconds = sum(weight * best_time(function, repeats) for function, weight in workload.parts())
    return Result(seconds / workload.batch, peak_mb() - before)


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
