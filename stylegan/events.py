"""What a training run tells its callbacks. A callback is any function that takes one of these events.

def stop_when_good(event):
    if isinstance(event, stylegan.events.Scores) and event.values["fd_resnet18"] < 100:
        raise stylegan.events.StopTraining
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from stylegan.runs import Run

__all__ = ["Callback", "End", "Event", "Grid", "Scores", "Snapshot", "Start", "Step", "StopTraining", "Tick"]


class StopTraining(Exception):
    """Raise this in a callback to finish the run at the end of the tick, with a last snapshot and its scores."""


@dataclass(frozen=True)
class Event:
    """Every event has the run, and how many thousand real images it has been shown."""

    run: Run = field(repr=False)
    kimg: float


@dataclass(frozen=True)
class Start(Event):
    """The first event of a new run, and of one that is resumed."""

    total_kimg: float
    is_resumed: bool
    minutes: float | None = None  # If the run is timed. It ends at whichever limit comes first.
    progress: float = 0  # The share of the run that is done.


@dataclass(frozen=True)
class Step(Event):
    """One iteration is done. Only callbacks with the attribute `wants_steps = True` are told."""

    progress: float = 0  # The share of the run that is done.


@dataclass(frozen=True)
class Tick(Event):
    """A reporting interval is over. `statistics` has the mean of everything measured in it, such as `Loss/G/loss`."""

    number: int
    losses: Mapping[str, float]  # By the network that they train.
    statistics: Mapping[str, float] = field(repr=False)
    moments: Mapping[str, Mapping[str, float]] = field(repr=False)  # The `num`, `mean` and `std` of each statistic.


@dataclass(frozen=True)
class Grid(Event):
    """A grid of generated images, or at the start one of real images, has been saved. `pixels` is HWC uint8."""

    path: Path
    is_real: bool
    pixels: np.ndarray = field(repr=False, compare=False)


@dataclass(frozen=True)
class Snapshot(Event):
    """The networks have been saved, in a file that `stylegan.load` opens."""

    path: Path


@dataclass(frozen=True)
class Scores(Event):
    """A metric has been computed for the newest snapshot. If `is_best`, that snapshot is now `run.best`."""

    metric: str
    values: Mapping[str, float]
    is_best: bool
    record: Mapping[str, Any] = field(repr=False)  # The metric's whole line in the run's folder.


@dataclass(frozen=True)
class End(Event):
    """The last event. A run that was `stopped` or has `failed` can be resumed from its last checkpoint."""

    outcome: Literal["finished", "stopped", "failed"]


Callback = Callable[[Event], object]
