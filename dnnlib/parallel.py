"""Spreads a loop over threads, for work that releases the GIL, as image codecs do."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 16
_BATCH = 64  # `Executor.map` starts on all its items at once, and would fill the memory while a slow disk is written.


def ordered_map(function: Callable[[Item], Result], items: Sequence[Item], title: str) -> Iterator[Result]:
    """Like `map`, but on threads and with a progress bar. At most one batch of results is held in memory."""
    from tqdm import tqdm

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        batches = (items[start : start + _BATCH] for start in range(0, len(items), _BATCH))
        results = (result for batch in batches for result in pool.map(function, batch))
        yield from tqdm(results, title, total=len(items), unit="image", leave=False, disable=None, delay=0.5)
