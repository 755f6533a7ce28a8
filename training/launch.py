"""Starting a run: announcing it, making its folder, and starting or joining its processes."""

import contextlib
import dataclasses
import functools
import json
import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from dnnlib import trust
from dnnlib._messages import Routing, inform, routed, routing
from dnnlib.errors import UserError
from dnnlib.files import append_line, staged
from dnnlib.logger import Logger
from dnnlib.notices import notify, table
from stylegan.devices import check_gpus, pick_device
from stylegan.runs import Run, next_run, numbered_runs
from torch_utils import distributed, training_stats
from training.cluster.processes import check_devices, run_on_devices
from training.cluster.torchrun import is_under_torchrun, torchrun_meeting
from training.config._config import Config
from training.config._own_code import storable
from training.config.options import TrainingOptions
from training.config.plan import Plan, plan_run
from training.config.settings import Settings
from training.config.stored import with_relative_data_path
from training.config.translation import _as_config, _options_of
from training.reports._callbacks import Callbacks, Listener
from training.reports._console import CommandCallbacks
from training.runs import files
from training.training_loop import _train


class _Overtaken(UserError):
    """Another command has started a run of the same name since the plan was made, so the plan has to be made again."""


def next_run_dir(outdir: str | Path, description: str) -> Path:
    """A path under `outdir` whose number follows those of the runs there."""
    return next_run(Path(outdir), description).path


def run(settings: Settings, dry_run: bool = False, carry_on: bool = False, verbose: bool = False) -> Path | None:
    """Plan a run and train it or, under `torchrun`, take part in it as one rank.

    Args:
        settings: What to train, as `load_settings` returns it.
        dry_run: Print the options, and create nothing.
        carry_on: Resume the newest run that had these settings, or start it if there is none.
        verbose: Also print the details that otherwise go only to the run's log.

    Returns:
        The run's directory, or `None` on the ranks other than 0.
    """
    with routed(prints=True):
        if dry_run:
            return launch(plan_run(settings, dry_run, carry_on), dry_run)
        finished = _start(settings, carry_on, CommandCallbacks(), verbose)
    return None if is_under_torchrun() and os.environ["RANK"] != "0" else finished.path


def launch(plan: Plan, dry_run: bool = False, verbose: bool = False) -> Path:
    """Print the plan and, unless `dry_run`, carry it out on this machine. Returns the run's directory."""
    with routed(prints=True):
        if not dry_run:
            return _launch(plan, CommandCallbacks(), verbose).path
        planned = _announce(plan, verbose=True)
        inform("Dry run; exiting.")
        return planned.path


def _start(settings: Settings, carry_on: bool, callbacks: Callbacks, verbose: bool) -> Run:
    if is_under_torchrun():
        return _join_torchrun(settings, carry_on, callbacks, verbose)
    while True:
        with contextlib.suppress(_Overtaken):
            return _launch(plan_run(settings, carry_on=carry_on), callbacks, verbose)


def _launch(plan: Plan, callbacks: Callbacks, verbose: bool) -> Run:
    config = _config_of(plan, _announce(plan, verbose), verbose)
    hardware = config.hardware
    check_devices(pick_device(hardware.device), hardware.gpus)
    if hardware.gpus > 1:
        _check_picklable(config)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_run_directory(plan, config.run))
        stack.enter_context(callbacks.reraising())
        listener = stack.enter_context(callbacks.for_another_process()) if hardware.gpus > 1 else callbacks
        if hardware.gpus > 1:
            plan.preloaded.clear()  # A model's classes may not survive pickling, so rank 0 reads the file itself.
        work = functools.partial(_train_as_rank, config, listener, routing(), trust.is_trusted(), plan.preloaded)
        run_on_devices(work, hardware.device, hardware.gpus, 60 * hardware.timeout)
    return config.run


def _join_torchrun(settings: Settings, carry_on: bool, callbacks: Callbacks, verbose: bool) -> Run:
    restarts = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))
    check_gpus(settings.device, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    device = pick_device(settings.device)
    check_devices(device, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    with (
        distributed.joined(device, 60 * settings.timeout, **torchrun_meeting(60 * settings.timeout)),
        contextlib.ExitStack() as stack,
    ):
        carry_on = bool(distributed.largest(carry_on or restarts, "the ranks' restart counts"))
        config: Any = None
        preloaded: dict[str, Any] = {}
        try:
            if distributed.rank() == 0:
                if settings.stated.get("gpus", count := distributed.world_size()) != count:
                    notify(f"Note: --gpus is ignored, since torchrun has started {count} ranks.")
                while config is None:
                    plan = plan_run(settings.with_stated(gpus=count), carry_on=carry_on)
                    _check_picklable(planned := _config_of(plan, _announce(plan, verbose), verbose))
                    with contextlib.suppress(_Overtaken):
                        stack.enter_context(_run_directory(plan, planned.run))
                        config, preloaded = planned, plan.preloaded
        except UserError as error:
            config = error
        if isinstance(config := distributed.from_first(config, "rank 0's plan"), UserError):
            raise config
        with callbacks.reraising():
            _train_as_rank(config, callbacks, routing(), trust.is_trusted(), preloaded)
        return config.run


def _config_of(plan: Plan, run: Run, verbose: bool) -> Config:
    config = plan.config
    if config is None or plan.options != _options_of(config):  # A program has made or edited the options.
        config = _as_config(TrainingOptions(**plan.options))
    config = config.with_values(fit_batch_gpu=plan.fit_batch_gpu, verbose=verbose)
    return dataclasses.replace(config, run=run, carry_on=plan.run_dir is not None)


def _check_picklable(config: Config) -> None:
    """Other ranks get the config as a pickle, so they must be able to import the classes and functions in it."""
    advice = "Put your networks, loss and terms in a module that can be imported, or use --gpus=1."
    try:
        pickled = pickle.dumps(config)
    except Exception as error:
        raise UserError(f"Your own code cannot be sent to other processes: {error}. {advice}") from error
    if b"__main__" in pickled and not hasattr(sys.modules["__main__"], "__file__"):
        raise UserError(f"Other processes cannot import what is defined in a notebook or at a prompt. {advice}")


def _announce(plan: Plan, verbose: bool) -> Run:
    """Choose the run's folder, and describe the run: briefly on a console, and in full if `verbose` or to a logger."""
    run = Run(plan.run_dir) if plan.run_dir else next_run(Path(plan.outdir), plan.description)
    if not routing().prints:
        inform(_full_description(plan, run, notes=()))
        for note in plan.notes:
            notify(table({}, [note]).strip())
    elif verbose:
        inform(_full_description(plan, run, plan.notes))
    else:
        inform(table({**(plan.overview or plan.summary), "Results": run}, plan.notes) + "\n")
    return run


def _options_text(plan: Plan, run: Run) -> str:
    return json.dumps(storable("", {**plan.options, "run_dir": str(run)}), indent=2)


def _full_description(plan: Plan, run: Run, notes: Sequence[str]) -> str:
    summary = table({"Output directory": run, **plan.summary}, notes)
    return f"\nTraining options:\n{_options_text(plan, run)}\n\n{summary}\n"


@contextlib.contextmanager
def _run_directory(plan: Plan, run: Run) -> Iterator[None]:
    """Create or reopen the run's folder, and lock it for the block. An error that ends the run goes into its log."""

    def describe(place: Run) -> None:
        if plan.fingerprint:
            plan.fingerprint.save(place.fingerprint_file)
        files.write_text(place.settings_file, json.dumps(with_relative_data_path(plan.record, run.path), indent=2))
        files.write_text(place.options_file, _options_text(plan, run))

    if plan.run_dir is None:
        overtaken = _Overtaken(f"Another command has just started a run like {run}. Plan this one again.")
        fresh = () if plan.known_runs is None else set(numbered_runs(run.path.parent)) - plan.known_runs
        if any(other.path.name.partition("-")[2] == plan.description for other in fresh):
            raise overtaken
        try:
            run.path.parent.mkdir(parents=True, exist_ok=True)
            with staged(run.path) as partial:
                partial.mkdir()
                describe(Run(partial))
        except OSError as error:
            if os.path.isdir(run.path):  # noqa: PTH112
                raise overtaken from error
            raise UserError(f"Cannot create {run}: {error.strerror}. Choose another --outdir.") from error
    with files.sole_writer(run.path):
        if plan.run_dir is not None:
            describe(run)
        append_line(run.log_file, _full_description(plan, run, plan.notes))
        try:
            yield
        except Exception as error:
            with contextlib.suppress(OSError):
                append_line(run.log_file, str(error) if isinstance(error, UserError) else repr(error))
            raise


def _train_as_rank(
    config: Config, listener: Listener, messages: Routing, is_trusted: bool, preloaded: dict[str, Any]
) -> None:
    """Train as one rank. `messages` and `is_trusted` are the caller's state, which a new process does not inherit."""
    rank = distributed.rank()
    if distributed.is_active():  # A device with no index is the rank's current one.
        training_stats.init_multiprocessing(rank, torch.device(torch.device(config.hardware.device).type))
    log_file = config.run.log_file if rank == 0 else None
    with (
        trust.trusting(is_trusted),
        routed(**messages._replace(log_file=log_file)._asdict()),
        Logger(log_file, "a") if messages.prints else contextlib.nullcontext(),
    ):
        _train(dataclasses.replace(config, rank=rank), listener, preloaded=preloaded)
