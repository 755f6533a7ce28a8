"""How much of a run is done, by its images or by its time."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from torch_utils import distributed

if TYPE_CHECKING:
    from training.trainer import Trainer


class Clock:
    """All ranks read the same time. It runs from the end of a process's first step, which may compile kernels."""

    def __init__(self, trainer: "Trainer") -> None:
        self._trainer = trainer
        self.seconds = 0.0  # Only counted in a run that has `minutes`.
        self._furthest = 0.0
        self._zero: float | None = None

    @property
    def share_of_time(self) -> float:
        """0 in a run that has no `minutes`."""
        minutes = self._trainer.config.schedule.minutes
        return min(self.seconds / (60 * minutes), 1) if minutes else 0

    @property
    def progress(self) -> float:
        """From 0 to 1, towards whichever limit is nearer."""
        return min(max(self._trainer.nimg / (1000 * self._trainer.config.schedule.kimg), self.share_of_time), 1)

    @property
    def furthest(self) -> float:
        """The most that `progress` has been. Opening stages follow this, so a run that is extended repeats none."""
        return max(self._furthest, self.progress)

    def shortened(self, kimg: float, share: float) -> float:
        """The length of a schedule. In a timed run, it is at most `share` of the images that the run is heading for."""
        return min(kimg, share * self._trainer.nimg / 1000 / self.share_of_time) if self.share_of_time else kimg

    def advance(self) -> None:
        """A step is done."""
        if self._trainer.config.schedule.minutes:
            now = time.perf_counter()
            self._zero = now - self.seconds if self._zero is None else self._zero
            self.seconds = distributed.largest(round(1000 * (now - self._zero)), "the ranks' clocks") / 1000
        self._furthest = self.furthest

    def state_dict(self) -> dict[str, float]:
        return {"seconds": self.seconds, "furthest": self._furthest}

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        self.seconds, self._furthest, self._zero = state["seconds"], state["furthest"], None
