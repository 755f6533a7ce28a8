"""Measuring time and memory, and comparing the results with their targets."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple, TypeVar

import click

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


def check_targets(figures: Iterable[Figure]) -> None:
    if missed := [f"{figure.name}: {figure.text}, not {figure.target}" for figure in figures if figure.is_missed]:
        raise click.ClickException("\n".join(["Targets missed:", *missed]))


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


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
