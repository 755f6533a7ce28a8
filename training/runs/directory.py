"""Filling a run's folder as it goes, and telling the callbacks of each step."""

import contextlib
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from dnnlib._messages import inform
from dnnlib.errors import UserError
from dnnlib.files import append_line
from dnnlib.notices import notify
from metrics.metric_main import _record_of
from stylegan import events
from stylegan.formats.snapshot import write_snapshot
from stylegan.images import save_image
from stylegan.runs import Run
from training.reports import trackers
from training.reports._audience import Audience, Listener, Wish
from training.reports._console import tell_lines
from training.reports.board import _TensorBoard
from training.reports.curves import _Curves
from training.reports.forecast import introduce
from training.reports.grids import SampleGrid
from training.runs import checkpoint, files
from training.runs.interrupts import Interrupted
from training.trainer import Trainer


class Reporter:
    """Reports nothing, as every rank but the first does."""

    _wish = Wish.GO_ON  # That of the caller's callbacks.

    def advance(self) -> None:
        """A step is done."""

    def say(self, *lines: str) -> None:
        pass

    def log(self, statistics: dict[str, dict[str, float]], warnings: Sequence[str] = ()) -> None:
        """A tick is over."""

    def log_metric(self, result: dict[str, Any], is_best: bool) -> None:
        pass

    def save_samples(self) -> None:
        pass

    def save_networks(self) -> None:
        pass

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        pass

    def check_saved(self) -> None:
        """The run is about to end. Raises if its last snapshot or checkpoint could not be written."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        pass


class RunDirectory(Reporter):
    """Writes grids, snapshots, scores and checkpoints, and sends events. A failed write earns a warning.

    `saved` is what the checkpoint that the run is resumed from has of it. `listener` stands for the caller's callbacks.
    """

    def __init__(self, trainer: Trainer, saved: dict[str, Any] | None, listener: Listener | None = None) -> None:
        self.trainer, config = trainer, trainer.config
        self.run, self.path, self._listener = config.run, config.run.path, listener or Audience()
        self.path.mkdir(parents=True, exist_ok=True)
        if config.carry_on:
            files.rewind(self.path, saved["lengths"] if saved else {}, trainer.nimg / 1000)
        introduce(trainer)

        self._unwritten: dict[str, str] = {}
        self._callbacks: dict[str, events.Callback] = {  # By what they write.
            "the log": tell_lines,
            "statistics": _append_statistics,
            "TensorBoard's file": _TensorBoard(max(trainer.image_shape.size)),
            self.run.curves_file.name: _Curves(),
            **{name: trackers._BY_NAME[name]() for name in config.reporting.log_to or ()},
        }
        columns, rows = config.reporting.grid, config.reporting.grid_rows
        size = (columns, rows or columns) if columns else None
        self._grid = SampleGrid(trainer.dataset, trainer.G.z_dim, config.start.seed, size)
        self._send(events.Start(*self._now, config.schedule.kimg, is_resumed=bool(saved)))
        if not saved:
            self._save_grid(self._grid.reals, self.run.reals_file, is_real=True)
            with self._writing(self.run.grid_file(None).name):
                save_image(self._fakes(), self.run.grid_file(None))

    def advance(self) -> None:
        if self._listener.wants_steps:
            self._tell_caller(events.Step(*self._now))

    def say(self, *lines: str) -> None:
        for line in lines:
            (notify if line.startswith("Warning") else inform)(line)

    def log(self, statistics: dict[str, dict[str, float]], warnings: Sequence[str] = ()) -> None:
        means = {name: statistic["mean"] for name, statistic in statistics.items()}
        losses = {name: means[f"Loss/{name}/loss"] for name in self.trainer.players if f"Loss/{name}/loss" in means}
        self._send(events.Tick(*self._now, int(means["Progress/tick"]), losses, means, statistics))
        self.say(*warnings)

    def log_metric(self, result: dict[str, Any], is_best: bool) -> None:
        snapshot = self.run.snapshot_file(self.trainer.nimg)
        record = _record_of(result | {"kimg": self.trainer.nimg / 1000}, self.path, snapshot)
        with self._writing("a metric"):
            if is_best:
                write_snapshot(self.run.best_file, self.trainer.snapshot())
            append_line(self.run.score_file(result["metric"]), json.dumps(record, default=str))
        self._send(events.Scores(*self._now, result["metric"], dict(result["results"]), is_best, record))

    def save_samples(self) -> None:
        self._save_grid(self._fakes(), self.run.grid_file(self.trainer.nimg), is_real=False)

    def save_networks(self) -> None:
        with self._writing("the snapshot"):
            write_snapshot(path := self.run.snapshot_file(self.trainer.nimg), self.trainer.snapshot())
            if keep := self.trainer.config.reporting.keep:
                for older in self.run.snapshots[:-keep]:
                    older.unlink()
            self._send(events.Snapshot(*self._now, path))

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        if "the snapshot" in self._unwritten and self.trainer.is_done:
            return  # Or the run would count as finished, and never write it.
        with self._writing("the checkpoint"):
            checkpoint.save(self.path, state | {"lengths": files.lengths(self.path)})

    def check_saved(self) -> None:
        if lost := [
            f"{what} ({self._unwritten[what]})"
            for what in ("the snapshot", "the checkpoint")
            if what in self._unwritten
        ]:
            raise UserError(
                f"The run ended, but could not write {' or '.join(lost)}. Earlier files are intact. Free some space, "
                f"and --resume={self.path} repeats the work since the last checkpoint."
            )

    def __exit__(self, *exception: Any) -> None:
        error = exception[1] if exception else None
        is_stopped = isinstance(error, Interrupted | KeyboardInterrupt)
        self._send(events.End(*self._now, "stopped" if is_stopped else "failed" if error else "finished"))

    @property
    def _now(self) -> tuple[Run, float]:
        return self.run, self.trainer.nimg / 1000

    def _send(self, event: events.Event) -> None:
        for what, callback in self._callbacks.items():
            with self._writing(what):
                callback(event)
        self._tell_caller(event)

    def _tell_caller(self, event: events.Event) -> None:
        random = self.trainer.parts["random"]
        before = random.state_dict()  # A callback may well draw random numbers, and must not change the run by that.
        self._wish = self._listener(event)
        random.load_state_dict(before)

    @contextlib.contextmanager
    def _writing(self, what: str) -> Iterator[None]:
        """The disk may have room again by the next time, and stopping would lose all since the last checkpoint."""
        try:
            yield
        except OSError as error:
            self._unwritten[what] = reason = error.strerror or str(error)
            self.say(f"Warning: cannot write {what} to {self.path}: {reason}. Training goes on; free some space.")
        else:
            self._unwritten.pop(what, None)

    def _fakes(self) -> np.ndarray:
        # Without gradients, several times the training batch fits in the same memory.
        with self.trainer.undisturbed():
            return self._grid.fakes(self.trainer.G_ema, self.trainer.device, 4 * self.trainer.micro_batch)

    def _save_grid(self, pixels: np.ndarray, path: Path, is_real: bool) -> None:
        with self._writing(path.name):
            save_image(pixels, path)
            self._send(events.Grid(*self._now, path, is_real, pixels))


def _append_statistics(event: events.Event) -> None:
    if isinstance(event, events.Tick):
        append_line(event.run.stats_file, json.dumps({**event.moments, "timestamp": time.time()}))
