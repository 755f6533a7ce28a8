"""Clocks and gauges."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple, TypeVar

import torch
import torch.nn.functional as F

from benchmarks.workloads import Workload

Value = TypeVar("Value")


class Figure(NamedTuple):
    """A measurement, and the bound that it should keep, if any."""

    name: str
    value: float
    format: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def text(self) -> str:
        return self.format.format(self.value)

    @property
    def target(self) -> str:
        bounds = {">=": self.at_least, "<=": self.at_most}
        return " ".join(f"{sign} {self.format.format(bound)}" for sign, bound in bounds.items() if bound)

    @property
    def is_missed(self) -> bool:
        return not (self.at_least or 0) <= self.value <= (self.at_most or self.value)


class Result(NamedTuple):
    seconds_per_image: float
    peak_mb: float  # Above what the imports take.


def in_fresh_process(function: Callable[..., Value], *arguments: Any) -> Value:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def collect(figures: Callable[[], Iterable[Figure]]) -> list[Figure]:
    return list(figures())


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
