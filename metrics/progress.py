"""Reporting the progress of a metric."""

import sys
from collections.abc import Callable
from typing import Any

from tqdm import tqdm


class ProgressMonitor:
    """The progress of one stage of `num_items`, which `progress_fn` receives as values from `pfn_lo` to `pfn_hi`.

    With `verbose`, a terminal shows a progress bar, and any other output gets a line every `flush_interval` items.
    """

    def __init__(
        self,
        tag: str | None = None,
        num_items: int | None = None,
        flush_interval: int = 1000,
        verbose: bool = False,
        progress_fn: Callable[[float, float], None] | None = None,
        pfn_lo: float = 0,
        pfn_hi: float = 1000,
        pfn_total: float = 1000,
    ) -> None:
        self.tag, self.num_items, self.flush_interval, self.verbose = tag, num_items, flush_interval, verbose
        self.progress_fn, self.pfn_lo, self.pfn_hi, self.pfn_total = progress_fn, pfn_lo, pfn_hi, pfn_total
        self._last_reported = 0
        terminal = sys.__stderr__  # A run's logger has taken over sys.stderr, and the bar is not for the log.
        shows_bar = bool(verbose and num_items and terminal and terminal.isatty())
        self._bar: Any = tqdm(desc=tag, total=num_items, file=terminal, leave=False) if shows_bar else None
        if progress_fn:
            progress_fn(pfn_lo, pfn_total)

    def update(self, cur_items: int) -> None:
        is_over = self.num_items is not None and cur_items >= self.num_items
        if self._bar is not None:
            self._bar.update(cur_items - self._bar.n)
            if is_over:
                self._bar.close()
        if is_over or cur_items >= self._last_reported + self.flush_interval:
            self._last_reported = cur_items
            if self.verbose and self.tag and self._bar is None:
                print(f"{self.tag}: {cur_items:,}" + (f" of {self.num_items:,}" if self.num_items else ""), flush=True)
            if self.progress_fn and self.num_items:
                self.progress_fn(self._at(cur_items / self.num_items), self.pfn_total)

    def sub(
        self,
        tag: str | None = None,
        num_items: int | None = None,
        flush_interval: int = 1000,
        rel_lo: float = 0,
        rel_hi: float = 1,
    ) -> "ProgressMonitor":
        span = self._at(rel_lo), self._at(rel_hi), self.pfn_total
        return ProgressMonitor(tag, num_items, flush_interval, self.verbose, self.progress_fn, *span)

    def _at(self, share: float) -> float:
        return self.pfn_lo + (self.pfn_hi - self.pfn_lo) * share
