"""From options to running processes."""

import json
import re
import tempfile
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing

from dnnlib.errors import UserError
from dnnlib.logger import Logger
from dnnlib.notices import table
from stylegan.devices import pick_device
from torch_utils import training_stats
from training.config.plan import Plan
from training.training_loop import training_loop


def next_run_dir(outdir: str | Path, description: str) -> Path:
    """A path under `outdir` whose number follows those of the runs there."""
    folders = [path.name for path in Path(outdir).glob("*") if path.is_dir()]
    numbers = [int(match[0]) for name in folders if (match := re.match(r"[0-9]+", name))]
    return Path(outdir, f"{max(numbers, default=-1) + 1:05d}-{description}")


def launch(plan: Plan, dry_run: bool = False) -> Path:
    """Print the plan, and unless `dry_run`, carry it out in a new run directory. Returns that directory."""
    run_dir = next_run_dir(plan.outdir, plan.description)
    options = {**plan.options, "run_dir": str(run_dir)}
    text = json.dumps(options, indent=2)
    print(f"\nTraining options:\n{text}\n")
    overview = table({"Output directory": run_dir, **plan.summary}, plan.notes) + "\n"
    print(overview)
    if dry_run:
        print("Dry run; exiting.")
        return run_dir

    processes = options["num_gpus"]
    _check_devices(pick_device(options["device"]), processes)
    try:
        run_dir.mkdir(parents=True)
    except OSError as error:
        raise UserError(f"Cannot create {run_dir}: {error.strerror}. Choose another --outdir.") from error
    (run_dir / "training_options.json").write_text(text, encoding="utf-8")
    (run_dir / "log.txt").write_text(overview, encoding="utf-8")
    if processes == 1:
        _train(0, options)
    else:
        _spawn(options)
    return run_dir


def _check_devices(device: torch.device, processes: int) -> None:
    if device.type != "cpu":
        count = torch.cuda.device_count() - (device.index or 0) if device.type == "cuda" else 1
        if processes > count:
            raise UserError(f"--gpus={processes} asks for more than the {count} available. Use --gpus={count}.")


def _train(rank: int, options: dict[str, Any]) -> None:
    with Logger(Path(options["run_dir"], "log.txt"), "a"):
        training_loop(rank=rank, **options)


def _spawn(options: dict[str, Any]) -> None:
    complaints = torch.multiprocessing.get_context("spawn").SimpleQueue()
    threads = max(torch.get_num_threads() // options["num_gpus"], 1)
    with tempfile.TemporaryDirectory() as folder:
        meeting_point = Path(folder, "ranks").as_uri()
        try:
            torch.multiprocessing.spawn(_worker, (options, meeting_point, threads, complaints), options["num_gpus"])
        except (torch.multiprocessing.ProcessRaisedException, torch.multiprocessing.ProcessExitedException):
            if complaints.empty():
                raise
            raise UserError(complaints.get()) from None


def _worker(
    rank: int, options: dict[str, Any], meeting_point: str, threads: int, complaints: "SimpleQueue[str]"
) -> None:
    torch.set_num_threads(threads)
    device = pick_device(options["device"])
    backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
    dist.init_process_group(backend, meeting_point, rank=rank, world_size=options["num_gpus"])
    training_stats.init_multiprocessing(rank, torch.device(device.type))  # With no index: the rank's current device.
    try:
        _train(rank, options)
    except UserError as error:
        complaints.put(str(error))
        raise
    dist.destroy_process_group()
