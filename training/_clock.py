"""How much of a run is done, by its images or by its time."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from torch_utils import distributed

if TYPE_CHECKING:
    from training.trainer import Trainer


class Clock:
    """The progress of a run. All ranks read the same time, which leaves out a process's first, cold step."""

    def __init__(self, trainer: "Trainer") -> None:
        self._trainer = trainer
        self.seconds = 0.0  # Only counted in a run that has `minutes`.
        self._furthest = 0.0
        self._started_at: float | None = None

    @property
    def share_of_time(self) -> float:
        """The fraction of the run's `minutes` that has passed, or 0 if it has no time limit."""
        minutes = self._trainer.config.schedule.minutes
        return min(self.seconds / (60 * minutes), 1) if minutes else 0

    @property
    def progress(self) -> float:
        """The fraction of the run that is done, by its kimg or its minutes, whichever is further along."""
        return min(max(self._trainer.nimg / (1000 * self._trainer.config.schedule.kimg), self.share_of_time), 1)

    @property
    def furthest(self) -> float:
        """The highest `progress` so far. Early stages use this, so that extending a run does not repeat them."""
        return max(self._furthest, self.progress)

    def shortened(self, kimg: float, share: float) -> float:
        """A schedule's length `kimg`, which a timed run limits to `share` of the images that it is expected to see."""
        return min(kimg, share * self._trainer.nimg / 1000 / self.share_of_time) if self.share_of_time else kimg

    def advance(self) -> None:
        """Update the clock after a step."""
        if self._trainer.config.schedule.minutes:
            now = time.perf_counter()
            self._started_at = now - self.seconds if self._started_at is None else self._started_at
            self.seconds = distributed.largest(round(1000 * (now - self._started_at)), "the ranks' clocks") / 1000
        self._furthest = self.furthest

    def state_dict(self) -> dict[str, float]:
        return {"seconds": self.seconds, "furthest": self._furthest}

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        self.seconds, self._furthest, self._started_at = state["seconds"], state["furthest"], None
