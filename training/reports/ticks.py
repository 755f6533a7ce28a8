"""Ticks, the intervals at which a run reports, and their measurements of time and memory."""

import time
from collections.abc import Mapping
from typing import Any

import psutil
import torch

from dnnlib.durations import format_time
from torch_utils import training_stats
from training.trainer import Trainer

_GIB = 2**30
_TIMED_TICKS, _TIMED_SNAPSHOTS = 20, 4  # A run with `minutes` has at least this many, evenly spaced.
# Label, statistic and format. Scripts parse these lines, so they are the reference's.
_FIELDS = (
    ("kimg", "Progress/kimg", "<8.1f"),
    ("time", "Timing/total_sec", "<12s"),
    ("sec/tick", "Timing/sec_per_tick", "<7.1f"),
    ("sec/kimg", "Timing/sec_per_kimg", "<7.2f"),
    ("maintenance", "Timing/maintenance_sec", "<6.1f"),
    ("cpumem", "Resources/cpu_mem_gb", "<6.2f"),
    ("gpumem", "Resources/peak_gpu_mem_gb", "<6.2f"),
    ("reserved", "Resources/peak_gpu_mem_reserved_gb", "<6.2f"),
    ("augment", "Progress/augment", ".3f"),
)


class Ticks:
    """Tick 0 is the first iteration, and each later one lasts at least the kimg of `--tick`."""

    def __init__(self, trainer: Trainer, started: float, saved: Mapping[str, Any] | None = None) -> None:
        self.trainer = trainer
        saved = saved or {"number": 0, "first_nimg": trainer.nimg, "seconds": 0}
        self.number: int = saved["number"]  # The number of the tick that is under way.
        self._first_nimg: int = saved["first_nimg"]
        self._share_of_time = self._share_before = trainer.clock.share_of_time  # At the ends of the last two ticks.
        self._collector = training_stats.Collector()
        self._run_started, self._last_ended = started - saved["seconds"], started
        self.begin()

    def state_dict(self) -> dict[str, Any]:
        return {
            "number": self.number,
            "first_nimg": self._first_nimg,
            "seconds": time.perf_counter() - self._run_started,
        }

    def begin(self) -> None:
        """Start timing a tick. The time since the last one ended counts as maintenance."""
        self._began, self._began_nimg = time.perf_counter(), self.trainer.nimg

    def is_due(self) -> bool:
        shown = self.trainer.nimg - self._first_nimg
        is_time = int(_TIMED_TICKS * self.trainer.clock.share_of_time) > int(_TIMED_TICKS * self._share_of_time)
        return self.number == 0 or is_time or shown >= round(1000 * self.trainer.config.reporting.tick)

    def was_multiple_of(self, interval: int | None, or_last: bool) -> bool:
        """Whether something that happens every `interval` ticks is due after this one. `None` and 0 mean never."""
        is_time = int(_TIMED_SNAPSHOTS * self._share_of_time) > int(_TIMED_SNAPSHOTS * self._share_before)
        return bool(interval and (or_last or is_time or (self.number - 1) % interval == 0))

    def end(self) -> dict[str, dict[str, float]]:
        """The count, mean and deviation of every statistic in this tick, over all ranks."""
        for name, value in self._measure().items():
            training_stats.report0(name, [] if value is None else value)
        self._collector.update()
        self.number, self._first_nimg = self.number + 1, self.trainer.nimg
        self._share_before, self._share_of_time = self._share_of_time, self.trainer.clock.share_of_time
        return self._collector.as_dict()

    def _measure(self) -> dict[str, float | None]:
        trainer, device = self.trainer, self.trainer.device
        phases = {f"Timing/{phase.name}": phase.stopwatch.milliseconds() for phase in trainer.phases}
        allocated = reserved = 0
        if device.type == "cuda":
            allocated, reserved = trainer.peak_bytes(), torch.cuda.max_memory_reserved(device)
            torch.cuda.reset_peak_memory_stats(device)
        now = time.perf_counter()
        total, maintenance, self._last_ended = now - self._run_started, self._began - self._last_ended, now
        return {
            "Progress/tick": self.number,
            "Progress/kimg": trainer.nimg / 1000,
            "Progress/augment": trainer.augment_p,
            "Timing/total_sec": total,
            "Timing/total_hours": total / 3600,
            "Timing/total_days": total / 86400,
            "Timing/sec_per_tick": now - self._began,
            "Timing/sec_per_kimg": 1000 * (now - self._began) / (trainer.nimg - self._began_nimg),
            "Timing/maintenance_sec": maintenance,
            "Resources/cpu_mem_gb": psutil.Process().memory_info().rss / _GIB,
            "Resources/peak_gpu_mem_gb": allocated / _GIB,
            "Resources/peak_gpu_mem_reserved_gb": reserved / _GIB,
            **({"Progress/share_of_time": trainer.clock.share_of_time} if trainer.config.schedule.minutes else {}),
            **phases,
        }


def status_line(statistics: Mapping[str, Mapping[str, float]]) -> str:
    parts = [f"tick {statistics['Progress/tick']['mean']:<5.0f}"]
    for label, name, layout in _FIELDS:
        value = statistics[name]["mean"]
        parts.append(f"{label} {format_time(value) if label == 'time' else value:{layout}}")
    return " ".join(parts)
