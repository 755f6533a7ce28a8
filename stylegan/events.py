"""The events that a training run sends to its callbacks. A callback is any function that takes one event.

```python
def stop_when_good(event):
    if isinstance(event, stylegan.events.Scores) and event.values["fd_resnet18"] < 100:
        raise stylegan.events.StopTraining


stylegan.train("photos/", cfg="finetune", resume="model.pkl", callbacks=[stop_when_good])
```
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
    """The base class of all events.

    Attributes:
        run: The training run.
        kimg: How many thousands of real images the run has trained on so far.
    """

    run: Run = field(repr=False)
    kimg: float


@dataclass(frozen=True)
class Start(Event):
    """The first event of a new or resumed run.

    Attributes:
        total_kimg: The length of the run, in thousands of images.
        is_resumed: Whether the run resumes from a checkpoint.
        minutes: The time limit, if the run has one. The run ends at whichever limit it reaches first.
        progress: The fraction of the run that is already done, from 0 to 1.
    """

    total_kimg: float
    is_resumed: bool
    minutes: float | None = None
    progress: float = 0


@dataclass(frozen=True)
class Step(Event):
    """One training iteration is done. Only callbacks with the attribute `wants_steps = True` receive this event.

    Attributes:
        progress: The fraction of the run that is done, from 0 to 1.
    """

    progress: float = 0


@dataclass(frozen=True)
class Tick(Event):
    """A tick, which is the interval between two reports, has ended.

    Attributes:
        number: The tick's number, counted from 0.
        losses: The mean loss of each network during the tick, by the network's name.
        statistics: The mean of every statistic during the tick, by names such as `Loss/G/loss`.
        moments: The `num`, `mean` and `std` of every statistic.
    """

    number: int
    losses: Mapping[str, float]
    statistics: Mapping[str, float] = field(repr=False)
    moments: Mapping[str, Mapping[str, float]] = field(repr=False)


@dataclass(frozen=True)
class Grid(Event):
    """A grid of generated images has been saved. At the start of a run, a grid of real images is saved too.

    Attributes:
        path: The image file.
        is_real: Whether the grid shows real images.
        pixels: The grid as an HWC uint8 array.
    """

    path: Path
    is_real: bool
    pixels: np.ndarray = field(repr=False, compare=False)


@dataclass(frozen=True)
class Snapshot(Event):
    """A snapshot of the networks has been saved.

    Attributes:
        path: The snapshot's file, which `stylegan.load` opens.
    """

    path: Path


@dataclass(frozen=True)
class Scores(Event):
    """A metric has been computed for the newest snapshot.

    Attributes:
        metric: The metric's name.
        values: Its results by name. Some metrics have more than one.
        is_best: Whether this snapshot has become `run.best`.
        record: The full record, as it is stored in the run's `metric-NAME.jsonl`.
    """

    metric: str
    values: Mapping[str, float]
    is_best: bool
    record: Mapping[str, Any] = field(repr=False)


@dataclass(frozen=True)
class End(Event):
    """The last event of a run.

    Attributes:
        outcome: `finished`, `stopped` or `failed`. A stopped or failed run can be resumed from its last checkpoint.
    """

    outcome: Literal["finished", "stopped", "failed"]


Callback = Callable[[Event], object]
