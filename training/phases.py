"""The optimiser steps that make up an iteration."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from dnnlib.names import construct_class_by_name
from torch_utils.kernels.cpu import memory
from training.config._config import Keywords
from training.losses import Batch, LossPhase


class Stopwatch:
    """How long a block last took on a device. Only reading the result waits for that device."""

    def __init__(self, device: torch.device) -> None:
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(2)] if device.type == "cuda" else []
        self._seconds: float | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        start = time.perf_counter()
        if self._events:
            self._events[0].record()
        yield
        if self._events:
            self._events[1].record()
        self._seconds = time.perf_counter() - start

    def milliseconds(self) -> float | None:
        if self._seconds is None or not self._events:
            return self._seconds and 1000 * self._seconds
        self._events[1].synchronize()
        return self._events[0].elapsed_time(self._events[1])


class Skips:
    """Counts the steps that were skipped because of a non-finite loss. Only reading a count waits for the device."""

    def __init__(self, device: torch.device) -> None:
        self._count, self._in_a_row = (torch.zeros((), dtype=torch.int32, device=device) for _ in range(2))

    def note(self, is_spoilt: Tensor) -> None:
        """Count one step. The argument is a boolean scalar that says whether the step was skipped."""
        self._count.add_(is_spoilt)
        self._in_a_row.add_(1).mul_(is_spoilt)

    def in_a_row(self) -> int:
        return int(self._in_a_row)

    def take_count(self) -> int:
        count = int(self._count)
        self._count.zero_()
        return count


@dataclass
class Phase:
    """A loss that takes one optimiser step every `interval` iterations, and is weighted by that interval."""

    name: str
    interval: int
    parameters: list[nn.Parameter] = field(repr=False)
    optimizer: torch.optim.Optimizer
    stopwatch: Stopwatch
    skips: Skips
    own_loss: Callable[[Batch], Tensor] | None = field(default=None, repr=False)  # In place of the run's loss.
    is_active: bool = True  # A part may switch it off for a stage of the run, in its `before_step`.

    @functools.cached_property
    def kind(self) -> LossPhase:
        """The description of this phase that losses receive."""
        return LossPhase.named(self.name)

    @contextlib.contextmanager
    def learning(self) -> Iterator[None]:
        """Inside the block, the phase is timed, its parameters take gradients, and CPU kernels reuse memory."""
        with self.taking_gradients(), self.stopwatch.running(), memory.reusing():
            yield

    @contextlib.contextmanager
    def taking_gradients(self) -> Iterator[None]:
        """Only inside the block do this phase's parameters take gradients."""
        for parameter in self.parameters:
            parameter.requires_grad_(True)
        try:
            yield
        finally:
            for parameter in self.parameters:
                parameter.requires_grad_(False).grad = None


def set_rate(optimizer: torch.optim.Optimizer, share: float) -> None:
    """Make the learning rate this share of the one that the optimiser was built with."""
    for group in optimizer.param_groups:
        group["lr"] = share * optimizer.defaults["lr"]


def plan_phases(
    prefix: str, parameters: list[nn.Parameter], opt_kwargs: Keywords, reg_interval: int | None
) -> list[Phase]:
    """The phases of one network, which share an optimiser."""
    settings, device = dict(opt_kwargs), parameters[0].device
    # Lazy regularisation adds a step to every `reg_interval`, and Adam is slowed to match (StyleGAN2, appendix B).
    slowdown = 1.0 if reg_interval is None else reg_interval / (reg_interval + 1)
    if "lr" in settings:
        settings["lr"] *= slowdown
    if "betas" in settings:
        settings["betas"] = tuple(beta**slowdown for beta in settings["betas"])
    is_adam = settings.get("class_name") in ("torch.optim.Adam", "training._muon.Muon")
    if is_adam and device.type in ("cpu", "cuda") and "foreach" not in settings:
        settings.setdefault("fused", True)
    optimizer = construct_class_by_name(parameters, **settings)
    intervals = {"both": 1} if reg_interval is None else {"main": 1, "reg": reg_interval}
    return [
        Phase(prefix + name, every, parameters, optimizer, Stopwatch(device), Skips(device))
        for name, every in intervals.items()
    ]
