"""Named statistics, reported from anywhere without waiting for the device, and read once per interval."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from weakref import WeakSet

import torch
from torch import Tensor

from dnnlib import EasyDict
from torch_utils import distributed

Value = TypeVar("Value")

_MAX_PENDING = 256  # Reports are reduced in bulk: one at a time, they would cost more than a small network's layer.


class _Pending:
    """Values of one name that no collector has seen yet. They stay on their devices until `take`."""

    def __init__(self) -> None:
        self.values: dict[torch.device, list[Tensor]] = {}
        self.moments: dict[torch.device, Tensor] = {}

    def add(self, values: Tensor) -> None:
        queue = self.values.setdefault(values.device, [])
        queue.append(values)
        if len(queue) >= _MAX_PENDING:
            self._reduce(values.device)

    def take(self) -> Tensor:
        """[count, sum, sum of squares], on the CPU."""
        for device in list(self.values):
            self._reduce(device)
        parts, self.moments = self.moments.values(), {}
        return sum((part.cpu().double() for part in parts), torch.zeros(3, dtype=torch.float64))

    def _reduce(self, device: torch.device) -> None:
        values = torch.cat(self.values.pop(device))
        values = values.double() if device.type in ("cpu", "cuda") else values  # MPS has no float64.
        moments = torch.stack([values.new_full((), len(values)), values.sum(), values.square().sum()])
        self.moments[device] = self.moments.get(device, 0) + moments


_pending: dict[str, _Pending] = {}
_watchers: dict[str, list[Callable[[Tensor], None]]] = {}
_collectors: "WeakSet[Collector]" = WeakSet()
_withheld: list[list[tuple[str, Tensor]]] = []
_rank = 0
_sync_device: torch.device | None = None


def init_multiprocessing(rank: int, sync_device: torch.device | None) -> None:
    """Make collectors sum over all ranks, through `sync_device`. `None` means that there is one process."""
    global _rank, _sync_device
    _rank, _sync_device = rank, sync_device


def report(name: str, value: Value) -> Value:
    """Add a number, or all the numbers of a list, array or tensor, to a statistic. Returns `value`."""
    values = torch.as_tensor(value).detach().to(torch.float32, copy=True).reshape(-1)
    if _withheld:
        _withheld[-1].append((name, values))
        return value
    if name not in _pending:
        _pending[name] = _Pending()
    _pending[name].add(values)
    for watcher in _watchers.get(name, ()):
        watcher(values)
    return value


def report0(name: str, value: Value) -> Value:
    """Like `report`, but only rank 0's values count."""
    report(name, value if _rank == 0 else [])
    return value


@contextlib.contextmanager
def watch(name: str, watcher: Callable[[Tensor], None]) -> Iterator[None]:
    """Inside the block, hand `watcher` whatever is reported under `name`, as a vector on its device."""
    _watchers.setdefault(name, []).append(watcher)
    try:
        yield
    finally:
        _watchers[name].remove(watcher)


@contextlib.contextmanager
def withheld() -> Iterator[list[tuple[str, Tensor]]]:
    """Inside the block, collect reports in the yielded list instead of recording them. The caller can replay them."""
    _withheld.append([])
    try:
        yield _withheld[-1]
    finally:
        _withheld.pop()


def _deliver() -> None:
    """Pass all pending values, summed over the ranks, to every collector that wants them."""
    if not _pending:
        return
    names = list(_pending) if _sync_device is None else sorted(_pending)
    table = torch.stack([_pending[name].take() for name in names])
    if _sync_device is not None:
        table = distributed.sum_(table.to(_sync_device), "the statistics").cpu()
    _pending.clear()
    for collector in _collectors:
        for name, moments in zip(names, table, strict=True):
            if collector._pattern.fullmatch(name):
                collector._open[name] = collector._open.get(name, 0) + moments


class Collector:
    """Means and deviations of the statistics whose names match `regex`, between two calls of `update`.

    With `keep_previous`, a statistic that got no values in an interval keeps its previous ones.
    """

    def __init__(self, regex: str = ".*", keep_previous: bool = True) -> None:
        self._pattern = re.compile(regex)
        self._keep_previous = keep_previous
        self._open: dict[str, Tensor] = {}
        self._closed: dict[str, list[float]] = {}
        _deliver()  # Flush earlier reports, so that this collector does not count them.
        _collectors.add(self)

    def update(self) -> None:
        """End an interval. Every rank must call this, having reported the same names."""
        _deliver()
        if not self._keep_previous:
            self._closed = {name: [0, 0, 0] for name in self._closed}
        for name, moments in self._open.items():
            if moments[0] or name not in self._closed:
                self._closed[name] = moments.tolist()
        self._open = {}

    def names(self) -> list[str]:
        return list(self._closed)

    def num(self, name: str) -> int:
        return int(self._closed.get(name, [0])[0])

    def mean(self, name: str) -> float:
        return self._closed[name][1] / self.num(name) if self.num(name) else math.nan

    def std(self, name: str) -> float:
        mean = self.mean(name)
        if not math.isfinite(mean):
            return math.nan
        return math.sqrt(max(self._closed[name][2] / self.num(name) - mean * mean, 0))

    def as_dict(self) -> dict[str, Any]:
        return EasyDict(
            {name: EasyDict(num=self.num(name), mean=self.mean(name), std=self.std(name)) for name in self._closed}
        )

    def __getitem__(self, name: str) -> float:
        return self.mean(name)
