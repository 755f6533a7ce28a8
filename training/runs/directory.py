"""Filling a run's folder as it goes, and telling the callbacks of each step."""

import contextlib
import functools
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from dnnlib._messages import inform
from dnnlib._shell import flag
from dnnlib._signals import Terminated
from dnnlib.errors import UserError
from dnnlib.files import append_line, discard
from dnnlib.notices import notify
from metrics.metric_main import _record_of
from stylegan import events
from stylegan.formats import _checkpoint_models
from stylegan.formats.snapshot import write_snapshot
from stylegan.formats.video_file import write_video
from stylegan.images import save_image
from stylegan.runs import Run
from training.reports import trackers
from training.reports._callbacks import Callbacks, Listener, Verdict
from training.reports._console import StepWithForecast, tell_ticks_and_scores
from training.reports._showcase import MORPH_FPS, Showcase
from training.reports.board import _TensorBoard
from training.reports.curves import _Curves
from training.reports.forecast import _Forecaster, introduce
from training.reports.grids import SampleGrid
from training.reports.health import Diverged
from training.runs import checkpoint, files
from training.runs._writer import FolderWriter
from training.runs.interrupts import Interrupted
from training.trainer import Trainer


class Reporter:
    """The interface through which the loop reports and saves. This base does nothing, and serves all ranks but 0."""

    _verdict = Verdict.CONTINUE  # What the caller's callbacks have asked for.

    @property
    def _must_stop(self) -> bool:
        return self._verdict == Verdict.STOP

    def advance(self) -> None:
        """Called after each step."""

    def say(self, *lines: str) -> None:
        pass

    def log(self, statistics: dict[str, dict[str, float]], warnings: Sequence[str] = ()) -> None:
        """Called at the end of each tick."""

    def log_metric(self, result: dict[str, Any], is_best: bool) -> None:
        pass

    def save_samples(self) -> None:
        pass

    def save_showcase(self) -> None:
        """Write the enlarged samples and the animation of a finished run."""

    def save_networks(self) -> None:
        pass

    def save_unsaved_networks(self) -> None:
        """Write a snapshot of a run that is stopping between two regular ones."""

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        pass

    def check_saved(self) -> None:
        """Raise an error if the run's last snapshot or checkpoint could not be written."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        pass


class RunDirectory(Reporter):
    """Writes grids, snapshots, scores and checkpoints, and sends events. A failed write earns a warning.

    `saved` is the checkpoint that the run resumes from, if any. `listener` stands for the caller's callbacks.
    """

    def __init__(self, trainer: Trainer, saved: dict[str, Any] | None, listener: Listener | None = None) -> None:
        self.trainer, config = trainer, trainer.config
        self.run, self._listener = config.run, listener or Callbacks()
        self.path.mkdir(parents=True, exist_ok=True)
        if config.carry_on:
            files.rewind(self.path, saved["lengths"] if saved else {}, trainer.nimg / 1000)
        introduce(trainer)

        self._writer, self._first_nimg = FolderWriter(self.run), trainer.nimg
        self._snapshot_nimg: int | None = None
        self._forecaster = _Forecaster(trainer)
        self._callbacks: dict[str, events.Callback] = {  # The keys name what they write, for warnings.
            "the log": tell_ticks_and_scores,
            "statistics": _append_statistics,
            "TensorBoard's file": _TensorBoard(max(trainer.image_shape.size), bool(config.reporting.keep)),
            self.run.curves_file.name: _Curves(),
            **{name: trackers._BY_NAME[name]() for name in config.reporting.log_to or ()},
        }
        columns, rows = config.reporting.grid, config.reporting.grid_rows
        size = (columns, rows or columns) if columns else None
        self._grid = SampleGrid(trainer.dataset, trainer.G.z_dim, 0, size)
        schedule = config.schedule
        self._send(events.Start(*self._now, schedule.kimg, bool(saved), schedule.minutes, trainer.clock.progress))
        if not saved:
            self._save_grid(self._grid.reals, self.run.reals_file.name, is_real=True)
            fakes = self._fakes()
            self._writer.write(self.run.grid_file(None).name, lambda: save_image(fakes, self.run.grid_file(None)))

    @property
    def path(self) -> Path:
        return self.run.path

    @property
    def _must_stop(self) -> bool:
        return super()._must_stop or self._writer.has_lost_folder

    def advance(self) -> None:
        self._forecaster.after_step()
        if self._listener.wants_steps:
            self._tell_caller(StepWithForecast(*self._now, self.trainer.clock.progress, self._forecaster.seconds_left))

    def say(self, *lines: str) -> None:
        for line in lines:
            (notify if line.startswith("Warning") else inform)(line)

    def log(self, statistics: dict[str, dict[str, float]], warnings: Sequence[str] = ()) -> None:
        means = {name: statistic["mean"] for name, statistic in statistics.items()}
        losses = {name: means[f"Loss/{name}/loss"] for name in self.trainer.players if f"Loss/{name}/loss" in means}
        self._send(events.Tick(*self._now, int(means["Progress/tick"]), losses, means, statistics))
        self._forecaster.after_tick()
        self.say(*warnings)

    def log_metric(self, result: dict[str, Any], is_best: bool) -> None:
        snapshot = self.run.snapshot_file(self.trainer.nimg)
        record = _record_of(result | {"kimg": self.trainer.nimg / 1000}, self.path, snapshot)
        if is_best:
            self._writer.replace(self.run.best_file.name, self._write_snapshot)
        line = json.dumps(record, default=str)
        self._writer.write("a metric", lambda: append_line(self.run.score_file(result["metric"]), line))
        self._delete_surplus()
        self._send(events.Scores(*self._now, result["metric"], dict(result["results"]), is_best, record))

    def save_samples(self) -> None:
        self._save_grid(self._fakes(), self.run.grid_file(self.trainer.nimg).name, is_real=False)
        self._delete_surplus()

    def save_showcase(self) -> None:
        showcase, samples, morph = (
            Showcase(self.trainer.G_ema, self._grid._labels),
            self.run.samples_file,
            self.run.morph_file,
        )
        with self.trainer.undisturbed():
            self._writer.write(samples.name, lambda: save_image(showcase.samples(), samples))
            self._writer.write(morph.name, lambda: write_video(morph, showcase.morph(), MORPH_FPS))

    def save_networks(self) -> None:
        if self._writer.replace(
            name := self.run.snapshot_file(self.trainer.nimg).name, self._write_snapshot, "the snapshot"
        ):
            self._snapshot_nimg = self.trainer.nimg
            self._delete_surplus()
            self._send(events.Snapshot(*self._now, self.path / name))

    def save_unsaved_networks(self) -> None:
        """A snapshot that has scores is never replaced. In that case the checkpoint serves as the newest model."""
        name = self.run.snapshot_file(self.trainer.nimg).name
        is_scored = any(record.get("snapshot_pkl") == name for _, record in self.run.dated_scores())
        if self.trainer.nimg not in (self._first_nimg, self._snapshot_nimg) and not is_scored:
            self.save_networks()
            self._writer.unwritten.pop("the snapshot", None)  # It was not due, and the checkpoint has the networks.

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        if "the snapshot" in self._writer.unwritten and self.trainer.is_done:
            return  # Otherwise the run would count as finished, and never write it.
        model = _checkpoint_models.description(self.trainer.snapshot(), self._snapshot_nimg != self.trainer.nimg)
        state = state | {"model": model}
        self._writer.write(
            "the checkpoint", lambda: checkpoint.save(self.path, state | {"lengths": files.lengths(self.path)})
        )

    def check_saved(self) -> None:
        if lost := [
            f"{what} ({self._writer.unwritten[what]})"
            for what in ("the snapshot", "the checkpoint")
            if what in self._writer.unwritten
        ]:
            raise UserError(
                f"The run ended, but could not write {' or '.join(lost)}. Earlier files are intact. Free some space, "
                f"and {flag('resume', self.path)} repeats the work since the last checkpoint."
            )

    def __exit__(self, *exception: Any) -> None:
        error = exception[1] if exception else None
        is_stopped = isinstance(error, Interrupted | KeyboardInterrupt | Terminated)
        with contextlib.closing(self._writer):
            if error and not isinstance(error, Diverged) and "the snapshot" not in self._writer.unwritten:
                with contextlib.suppress(Exception):  # What has failed may be the device, and that error must show.
                    if all(tensor.isfinite().all() for tensor in self.trainer.G_ema.state_dict().values()):
                        self.save_unsaved_networks()
            self._send(events.End(*self._now, "stopped" if is_stopped else "failed" if error else "finished"))

    @property
    def _now(self) -> tuple[Run, float]:
        return self.run, self.trainer.nimg / 1000

    def _send(self, event: events.Event) -> None:
        for what, callback in self._callbacks.items():
            self._writer.write(what, functools.partial(callback, event))
        self._tell_caller(event)

    def _tell_caller(self, event: events.Event) -> None:
        random = self.trainer.parts["random"]
        before = random.state_dict()  # A callback may well draw random numbers, and must not change the run by that.
        self._verdict = self._listener(event)
        random.load_state_dict(before)

    def _delete_surplus(self) -> None:
        if keep := self.trainer.config.reporting.keep:
            self._writer.delete(self.run.surplus(keep, self.trainer.nimg))

    def _write_snapshot(self, path: Path) -> None:
        write_snapshot(path, self.trainer.snapshot())

    def _fakes(self) -> np.ndarray:
        # Without gradients, several times the training batch fits in the same memory.
        with self.trainer.undisturbed():
            return self._grid.fakes(self.trainer.G_ema, self.trainer.device, 4 * self.trainer.micro_batch)

    def _save_grid(self, pixels: np.ndarray, name: str, is_real: bool) -> None:
        def save() -> None:
            with contextlib.suppress(FileNotFoundError):
                discard(self.path / name)
            save_image(pixels, self.path / name)

        if self._writer.write(name, save):
            self._send(events.Grid(*self._now, self.path / name, is_real, pixels))


def _append_statistics(event: events.Event) -> None:
    if isinstance(event, events.Tick):
        append_line(event.run.stats_file, json.dumps({**event.moments, "timestamp": time.time()}))
