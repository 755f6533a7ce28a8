"""Estimating how long a run will take, from the steps that it has taken so far."""

import collections
import math
import time
from typing import NamedTuple

from dnnlib._messages import inform
from dnnlib.durations import format_time_brief
from dnnlib.notices import notify
from stylegan.devices import describe, synchronize
from training.phases import Phase
from training.reports._introduction import introduce
from training.trainer import Trainer

__all__ = ["forecast", "introduce"]

_LONG_SEC = 2 * 86400  # From this length on, the forecast is a warning.
_LEAST_SEC = 3  # Shorter measurements are too noisy to announce.
_PATIENCE_SEC = 15  # After this long, a slow run gets its first forecast without waiting for a whole cycle.
_WRONG_BY, _WRONG_BY_SEC = 0.25, 20  # A forecast is corrected once it is off by this share and by this long.


def forecast(seconds: float, kimg: float, hardware: str) -> str:
    """The message that tells how long training for `kimg` will take on `hardware`."""
    if seconds < _LONG_SEC:
        return f"Training for {kimg:g} kimg should take roughly {format_time_brief(seconds)} ({hardware})."
    return (
        f"Warning: training for {kimg:g} kimg would take roughly {seconds / 86400:,.0f} days ({hardware}).\n"
        "The preset --cfg=quick trains a small network on the same --data in minutes. For something between the two, "
        "lower --resolution, --cbase or --kimg, or fine-tune a trained network with --resume."
    )


class _Mark(NamedTuple):
    iteration: int
    time: float


class _Forecaster:
    """Measures the pace of training, announces the time that the run will take, and corrects that if it was wrong.

    Only warm steps count: the first run of each phase compiles kernels and allocates memory. Time is measured over
    whole cycles of steps, in which each lazy regulariser runs as often as it does in the long run. The measurement
    covers the later half of the steps so far, so it follows changes of speed and includes snapshots and metrics.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._kimg_to_go = trainer, round(trainer.config.schedule.kimg - trainer.nimg / 1000, 3)
        self._stage: list[str] = []  # The phases that are active. Some training methods change them during a run.
        self._warm: set[str] = set()
        self._marks: collections.deque[_Mark] = collections.deque()  # They are one cycle apart.
        self._first_iteration = 0  # That of the first mark in this stage.
        self._seconds_per_step: float | None = None
        self._began = time.perf_counter()
        self._announced_end: float | None = None
        self._is_stage_new = False  # Whether the speed is still that of an earlier stage.

    @property
    def seconds_left(self) -> float | None:
        """The time until the run reaches the nearer of its limits, or `None` while that is not known."""
        trainer, schedule = self._trainer, self._trainer.config.schedule
        limits = [60 * schedule.minutes - trainer.clock.seconds] if schedule.minutes else []
        if self._seconds_per_step is not None:
            limits.append(self._seconds_per_step * (1000 * schedule.kimg - trainer.nimg) / schedule.batch)
        return max(min(limits), 0) if limits else None

    def after_step(self) -> None:
        """Measure the step that has just ended, and announce the first forecast as soon as there is one."""
        trainer = self._trainer
        phases = [phase for phase in trainer.phases if phase.is_active]
        stage = [phase.name for phase in phases]
        ran = {phase.name for phase in phases if (trainer.iteration - 1) % phase.interval == 0}
        if stage != self._stage or not ran <= self._warm:
            self._is_stage_new |= stage != self._stage and self._announced_end is not None
            self._stage, self._warm = stage, self._warm | ran
            self._marks.clear()
            return
        if self._seconds_per_step is None:
            synchronize(trainer.device)  # The host runs ahead of a GPU, which would distort so short a measurement.
        earlier_speed = self._seconds_per_step
        self._measure(_Mark(trainer.iteration, time.perf_counter()), phases)
        if self._is_stage_new and self._seconds_per_step != earlier_speed:
            self._is_stage_new = False
            self.after_tick()
        if self._announced_end is None and (left := self._left_to_announce()) is not None:
            self._announced_end = time.perf_counter() + left
            total = self._announced_end - self._began
            message = forecast(total, self._kimg_to_go, describe(trainer.device))
            if trainer.nimg / 1000 / trainer.config.schedule.kimg < trainer.config.methods.fit_first < 1:
                message += " That is at the speed of --fit-first, and the later stage is slower."
            (inform if total < _LONG_SEC else notify)(message)

    def after_tick(self) -> None:
        """Correct the forecast if the run now looks set to end at a clearly different time."""
        if self._announced_end is None or (left := self._left_to_announce()) is None:
            return
        end = time.perf_counter() + left
        if abs(end - self._announced_end) > max(_WRONG_BY * left, _WRONG_BY_SEC):
            self._announced_end = end
            inform(f"At the current speed, roughly {format_time_brief(left)} of training are left.")

    def _left_to_announce(self) -> float | None:
        """A run with `minutes` has stated its length at the start, and one that is done needs no forecast."""
        return None if self._trainer.config.schedule.minutes or self._trainer.is_done else self.seconds_left

    def _measure(self, now: _Mark, phases: list[Phase]) -> None:
        marks = self._marks
        if not marks:
            marks.append(now)
            self._first_iteration = now.iteration
            return
        if (now.iteration - marks[0].iteration) % math.lcm(*(phase.interval for phase in phases)) == 0:
            marks.append(now)
            halfway = (self._first_iteration + now.iteration) / 2
            while marks[1].iteration <= halfway and now.time - marks[1].time >= _LEAST_SEC:
                marks.popleft()
            if now.time - marks[0].time >= _LEAST_SEC:
                self._seconds_per_step = (now.time - marks[0].time) / (now.iteration - marks[0].iteration)
        elif self._seconds_per_step is None and now.time - marks[0].time >= _PATIENCE_SEC:
            self._seconds_per_step = _from_part_of_a_cycle(marks[0], now, phases)


def _from_part_of_a_cycle(start: _Mark, end: _Mark, phases: list[Phase]) -> float:
    """The seconds per step, corrected for regularisers that ran more or less often than they do in the long run."""
    steps, seconds = range(start.iteration, end.iteration), end.time - start.time
    for phase in phases:
        missing_runs = len(steps) / phase.interval - sum(step % phase.interval == 0 for step in steps)
        seconds += missing_runs * (phase.stopwatch.milliseconds() or 0) / 1000
    return seconds / len(steps)
