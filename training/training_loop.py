"""The loop around the trainer."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dnnlib.names import construct_class_by_name
from torch_utils import distributed
from training import checkpoint
from training._fitting import fit_micro_batch
from training.batches import endless_batches
from training.device import prepared_device
from training.evaluation import Evaluation
from training.grids import save_image_grid, setup_snapshot_image_grid
from training.health import Health
from training.interrupts import Interrupted, Request, Requests, on_signals
from training.options import TrainingOptions
from training.reporting import Reporter, RunDirectory
from training.ticks import Ticks
from training.trainer import Trainer

__all__ = ["save_image_grid", "setup_snapshot_image_grid", "training_loop"]


def training_loop(**keywords: Any) -> None:
    """Train in this process, as one of `num_gpus`. The keywords are the fields of `TrainingOptions`."""
    started, options = time.perf_counter(), TrainingOptions(**keywords)
    with contextlib.ExitStack() as stack:
        device = stack.enter_context(prepared_device(options))
        dataset = stack.enter_context(contextlib.closing(construct_class_by_name(**options.training_set_kwargs)))
        saved = checkpoint.load(Path(options.run_dir)) if options.carry_on else None
        fitted = fit_micro_batch(options, dataset, device) if options.fit_batch_gpu and not saved else options.batch_gpu
        trainer = Trainer(options, dataset, device, will_be_restored=saved is not None)
        trainer.micro_batch = fitted
        if saved:
            checkpoint.restore(trainer, saved)
            del saved["trainer"], saved["ranks"]
        seen = trainer.nimg - round(1000 * options.resume_kimg)
        batches = stack.enter_context(contextlib.closing(endless_batches(dataset, options, device, seen)))
        requests = Requests(options.checkpoint_minutes)
        stack.enter_context(on_signals(requests.stop))
        reporter = stack.enter_context(RunDirectory(trainer, saved) if options.rank == 0 else Reporter())
        ticks = Ticks(trainer, started, saved and saved["ticks"])
        _Loop(trainer, ticks, requests, reporter).run(batches)


class _Loop:
    def __init__(self, trainer: Trainer, ticks: Ticks, requests: Requests, reporter: Reporter) -> None:
        self.trainer, self.ticks, self.requests, self.reporter = trainer, ticks, requests, reporter
        self.health, self.evaluation = Health(trainer), Evaluation(trainer, reporter, requests.is_stopping)

    def run(self, batches: Iterator[Any]) -> None:
        trainer, ticks, reporter, options = self.trainer, self.ticks, self.reporter, self.trainer.options
        if done := trainer.is_done and trainer.iteration > 0:
            reporter.say(f"The run is already at {trainer.nimg / 1000:g} kimg. A higher --kimg takes it further.")
            self._save(is_tick=True, is_last=True, request=Request.NONE)  # Whatever a stop has left undone.
        _tell_caller(trainer)
        ticks.begin()
        while not done:
            trainer.step(*next(batches))
            reporter.advance()
            done, request = trainer.is_done, self.requests.poll()
            if is_tick := done or ticks.is_due():
                warnings = self.health.review()
                reporter.log(ticks.end(), warnings)
                done = done or _caller_aborts(trainer)
            if (is_tick or request) and self.health.is_sound(is_last_chance=done or request == Request.STOP):
                self._save(is_tick=is_tick, is_last=done, request=request)
            if is_tick:
                _tell_caller(trainer)
                ticks.begin()
            if request == Request.STOP:
                break
        reporter.check_saved()
        if self.requests.poll() == Request.STOP and (not done or self.evaluation.pending()):
            raise Interrupted(
                f"Stopped and saved at {trainer.nimg / 1000:g} kimg. --resume={options.run_dir} carries on."
            )

    def _save(self, *, is_tick: bool, is_last: bool, request: Request) -> None:
        options = self.trainer.options
        if is_tick and self.ticks.was_multiple_of(options.image_snapshot_ticks, or_last=is_last):
            self.reporter.save_samples()
        if is_snapshot := is_tick and self.ticks.was_multiple_of(options.network_snapshot_ticks, or_last=is_last):
            self.reporter.save_networks()
        if is_snapshot or request or is_last:
            self._save_checkpoint()
            checkpoint.check_replicas(self.trainer)
        if is_snapshot and request != Request.STOP and self.evaluation.pending():
            self.trainer.release_memory()
            self.evaluation.run()
            self._save_checkpoint()  # Again, or a restart would take the scores in TensorBoard's file for repeats.

    def _save_checkpoint(self) -> None:
        self.reporter.save_checkpoint(checkpoint.collect(self.trainer) | {"ticks": self.ticks.state_dict()})
        self.requests.saved()


def _tell_caller(trainer: Trainer) -> None:
    if trainer.options.progress_fn:
        trainer.options.progress_fn(trainer.nimg // 1000, trainer.options.total_kimg)


def _caller_aborts(trainer: Trainer) -> bool:
    """If any rank is told to stop, all do."""
    abort = trainer.options.abort_fn
    return abort is not None and bool(distributed.largest(int(abort()), "the callers' answers"))
