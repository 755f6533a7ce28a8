"""From settings to running processes."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from dnnlib.errors import UserError
from dnnlib.files import append_line, staged
from dnnlib.logger import Logger
from dnnlib.notices import notify, table
from stylegan.devices import check_gpus, pick_device
from stylegan.formats.runs import OPTIONS
from torch_utils import distributed, training_stats
from training import run_files
from training.config import stored
from training.config.plan import Plan, plan_run
from training.config.settings import Settings
from training.options import TrainingOptions
from training.processes import check_devices, run_on_devices
from training.torchrun import is_under_torchrun, torchrun_meeting
from training.training_loop import training_loop


def next_run_dir(outdir: str | Path, description: str) -> Path:
    """A path under `outdir` whose number follows those of the runs there."""
    folders = [path.name for path in Path(outdir).glob("*") if path.is_dir()]
    numbers = [int(match[0]) for name in folders if (match := re.match(r"[0-9]+", name))]
    return Path(outdir, f"{max(numbers, default=-1) + 1:05d}-{description}")


def run(settings: Settings, dry_run: bool = False, carry_on: bool = False) -> Path | None:
    """Plan and launch or, under `torchrun`, be one of its ranks. Returns the run's directory, but only on rank 0."""
    if dry_run or not is_under_torchrun():
        return launch(plan_run(settings, dry_run, carry_on), dry_run)

    restarts = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))
    check_gpus(settings.device, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    device = pick_device(settings.device)
    check_devices(device, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    with (
        distributed.joined(device, 60 * settings.timeout, **torchrun_meeting(60 * settings.timeout)),
        contextlib.ExitStack() as stack,
    ):
        carry_on = bool(distributed.largest(carry_on or restarts, "the ranks' restart counts"))
        options: Any = None
        try:
            if distributed.rank() == 0:
                if settings.stated.get("gpus", count := distributed.world_size()) != count:
                    notify(f"Note: --gpus is ignored, since torchrun has started {count} ranks.")
                plan = plan_run(settings.with_stated(gpus=count), carry_on=carry_on)
                options = stack.enter_context(_run_directory(plan, _announce(plan)))
        except UserError as error:
            options = error
        if isinstance(options := distributed.from_first(options, "rank 0's plan"), UserError):
            raise options
        _train(options)
        return Path(options["run_dir"]) if distributed.rank() == 0 else None


def launch(plan: Plan, dry_run: bool = False) -> Path:
    """Print the plan, and unless `dry_run`, carry it out on this machine. Returns the run's directory."""
    run_dir = _announce(plan)
    if dry_run:
        print("Dry run; exiting.")
        return run_dir
    processes = plan.options["num_gpus"]
    check_devices(pick_device(plan.options["device"]), processes)
    with _run_directory(plan, run_dir) as options:
        minutes = options.get("timeout_minutes", TrainingOptions.timeout_minutes)
        run_on_devices(functools.partial(_train, options), options["device"], processes, 60 * minutes)
    return run_dir


def _announce(plan: Plan) -> Path:
    run_dir = plan.run_dir or next_run_dir(plan.outdir, plan.description)
    print(f"\nTraining options:\n{_options_text(plan, run_dir)}\n\n{_overview(plan, run_dir)}", flush=True)
    return run_dir


def _options_text(plan: Plan, run_dir: Path) -> str:
    return json.dumps({**plan.options, "run_dir": str(run_dir)}, indent=2)


def _overview(plan: Plan, run_dir: Path) -> str:
    return table({"Output directory": run_dir, **plan.summary}, plan.notes) + "\n"


@contextlib.contextmanager
def _run_directory(plan: Plan, run_dir: Path) -> Iterator[dict[str, Any]]:
    """The loop's options, while this process alone has the directory. What ends the run goes into its log."""

    def describe(folder: Path) -> None:
        run_files.write_text(folder / stored.FILE_NAME, json.dumps(plan.record, indent=2))
        run_files.write_text(folder / OPTIONS, _options_text(plan, run_dir))

    if plan.run_dir is None:
        try:
            run_dir.parent.mkdir(parents=True, exist_ok=True)
            with staged(run_dir) as partial:
                partial.mkdir()
                describe(partial)
        except OSError as error:
            raise UserError(f"Cannot create {run_dir}: {error.strerror}. Choose another --outdir.") from error
    with run_files.sole_writer(run_dir):
        if plan.run_dir is not None:
            describe(run_dir)
        append_line(run_dir / run_files.LOG, _overview(plan, run_dir))
        try:
            yield {
                **plan.options,
                "run_dir": str(run_dir),
                "carry_on": plan.run_dir is not None,
                "fit_batch_gpu": plan.fit_batch_gpu,
            }
        except Exception as error:
            with contextlib.suppress(OSError):
                append_line(run_dir / run_files.LOG, str(error) if isinstance(error, UserError) else repr(error))
            raise


def _train(options: dict[str, Any]) -> None:
    rank = distributed.rank()
    if distributed.is_active():  # A device with no index is the rank's current one.
        training_stats.init_multiprocessing(rank, torch.device(torch.device(options["device"]).type))
    with Logger(Path(options["run_dir"], run_files.LOG) if rank == 0 else None, "a"):
        training_loop(rank=rank, **options)
