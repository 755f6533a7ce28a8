"""The files that training leaves in a folder."""

import os
from pathlib import Path

from dnnlib.errors import InputError

OPTIONS, STATS = "training_options.json", "stats.jsonl"
MODEL_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth", ".ckpt", ".safetensors")
"""Those that model files usually have. Reading goes by their contents."""


def snapshots(run_dir: Path) -> list[Path]:
    """Oldest first."""
    return sorted(run_dir.glob("network-snapshot-[0-9]*.pkl"))


def holds_runs(source: str) -> bool:
    """Whether `source` is a run, or a folder of them. Their sample sheets must not pass for a dataset."""
    folder = Path(source).expanduser()
    return os.path.isdir(folder) and bool(_newest_snapshots(folder))  # noqa: PTH112


def snapshots_of_newest_run(folder: Path) -> list[Path]:
    """Of the run in `folder`, or else of the last run below it that has any."""
    if found := _newest_snapshots(folder):
        return found
    raise InputError(f"{folder} holds no network-snapshot-*.pkl. Give a model file, or the folder of a training run.")


def _newest_snapshots(folder: Path) -> list[Path]:
    runs = [folder, *sorted(folder.glob("[0-9]*/"), reverse=True)]
    return next(filter(None, map(snapshots, runs)), [])
