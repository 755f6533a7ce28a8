"""The training loop: it steps the trainer, and reports and saves at each tick."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dnnlib._messages import routed
from dnnlib.errors import UserError
from dnnlib.names import construct_class_by_name
from torch_utils import distributed
from training._commands import resume_command
from training.batches import endless_batches
from training.config._config import Config
from training.config.options import TrainingOptions
from training.config.translation import _as_config
from training.hardware._micro_batch import fit_micro_batch
from training.hardware.device import prepared_device
from training.reports._callbacks import Listener, Verdict
from training.reports._console import CommandCallbacks
from training.reports.evaluation import Evaluation
from training.reports.grids import save_image_grid, setup_snapshot_image_grid
from training.reports.health import Health
from training.reports.ticks import Ticks
from training.runs import checkpoint
from training.runs.directory import Reporter, RunDirectory
from training.runs.interrupts import Interrupted, Request, Requests, on_signals
from training.trainer import Trainer

__all__ = ["save_image_grid", "setup_snapshot_image_grid", "training_loop"]


class _Hooks(NamedTuple):
    """The reference's two ways of following a run. Unlike callbacks, they are called on every rank."""

    abort_fn: Callable[[], bool] | None = None
    progress_fn: Callable[[int, float], None] | None = None


def training_loop(**keywords: Any) -> None:
    """Train in this process, as one of `num_gpus`. The keywords are the fields of `TrainingOptions`."""
    options = TrainingOptions(**keywords)
    with routed(prints=True):
        config = _as_config(options).with_values(verbose=True)  # There may be no log to hold the details.
        _train(config, CommandCallbacks(), _Hooks(options.abort_fn, options.progress_fn))


def _train(
    config: Config,
    listener: Listener,
    hooks: _Hooks | None = None,
    preloaded: dict[str, Any] | None = None,
) -> None:
    """Set up and train one rank. If the model to fine-tune is in `preloaded`, it is removed from there and used."""
    started = time.perf_counter()
    with contextlib.ExitStack() as stack:
        device = stack.enter_context(prepared_device(config))
        dataset = construct_class_by_name(**config.constructors.training_set_kwargs)
        stack.callback(dataset.close)
        saved = checkpoint.load(config.run.path) if config.carry_on else None
        fitted = fit_micro_batch(config, dataset, device) if config.schedule.fit_batch_gpu and not saved else None
        trainer = Trainer(
            config, dataset, device, saved is not None, (preloaded or {}).pop(str(config.start.resume), None)
        )
        trainer.micro_batch = fitted or trainer.micro_batch
        if saved:
            checkpoint.restore(trainer, saved)
            del saved["trainer"], saved["ranks"]
        seen = trainer.nimg - round(1000 * config.start.resume_kimg)
        batches = stack.enter_context(contextlib.closing(endless_batches(dataset, config, device, seen)))
        requests = Requests(config.reporting.checkpoint_minutes)
        stack.enter_context(on_signals(requests.stop))
        reporter = stack.enter_context(RunDirectory(trainer, saved, listener) if config.rank == 0 else Reporter())
        ticks = Ticks(trainer, started, saved and saved["ticks"])
        _Loop(trainer, ticks, requests, reporter, hooks or _Hooks()).run(batches)


class _Loop:
    def __init__(self, trainer: Trainer, ticks: Ticks, requests: Requests, reporter: Reporter, hooks: _Hooks) -> None:
        self.trainer, self.ticks, self.requests, self.reporter, self.hooks = trainer, ticks, requests, reporter, hooks
        self.health, self.evaluation = Health(trainer), Evaluation(trainer, reporter, requests.is_stopping)
        self._data_error: Exception | None = None

    def run(self, batches: Iterator[Any]) -> None:
        trainer, ticks, reporter = self.trainer, self.ticks, self.reporter
        if done := trainer.is_done and trainer.iteration > 0:
            limit = "--minutes" if trainer.clock.share_of_time == 1 else "--kimg"
            reporter.say(f"The run is already at {trainer.nimg / 1000:g} kimg. A higher {limit} takes it further.")
            self._save(
                is_tick=True, is_last=True, request=Request.NONE
            )  # Saves or scores what an interruption left out.
        self._begin_tick()
        batch = () if done else next(batches)
        while not done:
            trainer.step(*batch)
            reporter.advance()
            batch = () if trainer.is_done else self._next_or_stop(batches)
            done, request = trainer.is_done, self._poll()
            if is_tick := done or ticks.is_due():
                warnings = self.health.review()
                reporter.log(ticks.end(), warnings)
                done = done or self._is_told_to_finish(self.hooks.abort_fn)
            if (is_tick or request) and self.health.is_sound(is_last_chance=done or request == Request.STOP):
                has_snapshot = self._save(is_tick=is_tick, is_last=done, request=request)
                done = done or (has_snapshot and self._is_told_to_finish())  # A callback may have seen its scores.
            if is_tick:
                self._begin_tick()
            if request == Request.STOP:
                break
        self._conclude(done)

    def _conclude(self, done: bool) -> None:
        """Raise an error that says how to resume, unless the run has finished."""
        trainer = self.trainer
        self.reporter.check_saved()
        saved = f"Stopped and saved at {trainer.nimg / 1000:g} kimg."
        saved += f" To resume, run: {resume_command(trainer.config.run)}"
        if isinstance(error := self._data_error, UserError):
            error.args = (f"{error} {saved}",)
        elif error:
            error.add_note(saved)
        if error:
            raise error
        if self._poll() == Request.STOP and (not done or self.evaluation.pending()):
            raise Interrupted(saved)

    def _next_or_stop(self, batches: Iterator[Any]) -> Any:
        """Fetch the next batch. If that fails, ask all ranks to save and stop, and raise the error afterwards."""
        try:
            return next(batches)
        except Exception as error:
            self._data_error = error
            self.requests.stop()
            return ()

    def _save(self, *, is_tick: bool, is_last: bool, request: Request) -> bool:
        """Write the grid, snapshot, checkpoint and scores that are due. Returns whether a snapshot was due."""
        reporting = self.trainer.config.reporting
        grid_snap = reporting.snap if reporting.grid_snap is None else reporting.grid_snap
        if is_tick and self.ticks.was_multiple_of(grid_snap, or_last=is_last):
            self.reporter.save_samples()
        if is_snapshot := is_tick and self.ticks.was_multiple_of(reporting.snap, or_last=is_last):
            self.reporter.save_networks()
        if is_snapshot or request or is_last:
            self._save_checkpoint()
            if request == Request.STOP:  # After the checkpoint, which matters more if time or space runs out.
                self.reporter.save_unsaved_networks()
            checkpoint.check_replicas(self.trainer)
        if is_last and reporting.showcase and request != Request.STOP:
            self.reporter.save_showcase()
        if is_snapshot and request != Request.STOP and self.evaluation.pending():
            self.trainer.release_memory()
            self.evaluation.run()
            self._save_checkpoint()  # Otherwise resuming would cut the new scores from TensorBoard's file.
        return is_snapshot

    def _save_checkpoint(self) -> None:
        self.reporter.save_checkpoint(checkpoint.collect(self.trainer) | {"ticks": self.ticks.state_dict()})
        self.requests.saved()

    def _begin_tick(self) -> None:
        if self.hooks.progress_fn:
            self.hooks.progress_fn(self.trainer.nimg // 1000, self.trainer.config.schedule.kimg)
        self.ticks.begin()

    def _poll(self) -> Request:
        if self.reporter._must_stop:
            self.requests.stop()
        return self.requests.poll()

    def _is_told_to_finish(self, abort_fn: Callable[[], bool] | None = None) -> bool:
        """Whether a callback or `abort_fn` on any rank has asked to finish the run."""
        own = self.reporter._verdict == Verdict.FINISH or bool(abort_fn and abort_fn())
        return bool(distributed.largest(int(own), "the callers' answers"))
