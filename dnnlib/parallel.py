"""Spreading a loop over threads, for work that lets go of the interpreter, as image codecs do."""

import collections
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 16
_TRIAL = 8
_WORTH_A_THREAD_SEC = 0.0005  # Shorter calls are mostly Python, and threads would only queue for the interpreter.


def ordered_map(function: Callable[[Item], Result], items: Sequence[Item], title: str) -> Iterator[Result]:
    """`map`, with a progress bar on a terminal. Only a few results are ever held."""
    from tqdm import tqdm

    results = _map(function, items)
    yield from tqdm(results, title, total=len(items), unit="picture", leave=False, disable=None, delay=0.5)


def _map(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, _MAX_THREADS)
    queue: collections.deque[Future[Result]] = collections.deque()
    slow_calls = 0
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            if slow_calls < _TRIAL:
                start = time.perf_counter()
                result = function(item)
                slow_calls = slow_calls + 1 if time.perf_counter() - start > _WORTH_A_THREAD_SEC else 0
                yield result
                continue
            queue.append(pool.submit(function, item))
            if len(queue) > 2 * threads:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()
