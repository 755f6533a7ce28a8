"""Sharing a metric's batches between ranks, so that the result does not depend on how many there are."""

import contextlib
import functools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from dnnlib.errors import UserError
from metrics.options import MetricOptions
from stylegan.devices import seeded
from torch_utils import distributed

Result = TypeVar("Result")


class Failed(UserError):
    """Raised on every rank when a metric fails on any, so that none is left waiting."""


def batches(
    opts: MetricOptions,
    work: Callable[[range], Result],
    count: int,
    size: int,
    tag: str,
    span: tuple[float, float] = (0, 1),
) -> Iterator[Result]:
    """Yield `work(range)` for each batch of `size` of the `count` items, in order, on every rank.

    Each rank computes a share of the batches. A batch's random numbers depend only on its position.
    """
    progress = opts.progress.sub(tag, count, max(count // 5, 1000), *span)
    for first in range(0, count, size * opts.num_gpus):
        start = first + size * opts.rank

        def own(start: int = start) -> list[Result]:
            if opts.abort_fn and opts.abort_fn():
                raise Failed("It was interrupted.")
            seed = zlib.crc32(f"{opts.seed} {start}".encode())
            with seeded(seed, torch.device("cpu")), seeded(seed, opts.device), torch.no_grad():
                return [work(range(start, min(start + size, count)))] if start < count else []

        for results in on_all(opts, own):
            yield from results
        progress.update(min(first + size * opts.num_gpus, count))


def on_all(opts: MetricOptions, work: Callable[[], Result]) -> list[Result]:
    """Call `work` on every rank and return all results. If it fails on any rank, all of them raise `Failed`."""
    if opts.num_gpus == 1:
        return [work()]
    outcome: Any
    try:
        outcome = work()
    except Exception as error:
        outcome = Failed(str(error) if isinstance(error, UserError) else f"Rank {opts.rank} met {error!r}.")
    outcomes = distributed.from_all(outcome, "the ranks' parts of a metric", patiently=True)
    for outcome in outcomes:
        if isinstance(outcome, Failed):
            raise outcome
    return outcomes


@contextlib.contextmanager
def failing_together(opts: MetricOptions) -> Iterator[None]:
    """Make an error on one rank inside the block raise on all, at their next call of `on_all` or at the block's end."""
    try:
        yield
    except (Failed, distributed.RankLost):
        raise
    except Exception as error:
        on_all(opts, functools.partial(_raise, error))
    on_all(opts, lambda: None)


def _raise(error: Exception) -> None:
    raise error


def on_first(opts: MetricOptions, work: Callable[[], Result]) -> Result:
    """Call `work` on rank 0 only, and return its result on every rank."""
    return on_all(opts, lambda: [work()] if opts.rank == 0 else [])[0][0]
