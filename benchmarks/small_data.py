"""Compares training from scratch with fine-tuning, on a small set of pictures. It takes two hours on one core.

A network is first trained on SOURCE. Every recipe then trains on TARGET for the same length, and its snapshots are
scored against HELD_OUT, a larger set like TARGET. Runs that WORKDIR already holds are not repeated.
"""

from pathlib import Path
from typing import Any

from training.config.plan import plan_run
from training.config.presets import load_settings
from training.launch import launch

_CONFIG = Path(__file__).with_suffix(".toml")
_SOURCE_KIMG, _KIMG = 96, 24
_SHOWN_KIMG = (2, 6, 12, 24)

_NONE: dict[str, Any] = {"aug": "noaug"}
_ADA: dict[str, Any] = {"aug": "ada", "ada_kimg": 20}  # Quick enough to matter in so short a run.
_DIFFAUGMENT: dict[str, Any] = {"diffaugment": "color,translation,cutout"}
_FREEZED: dict[str, Any] = {"freezed": 4}
RECIPES = {
    "scratch": _NONE,
    "scratch-ada": _ADA,
    "scratch-diffaugment": _DIFFAUGMENT,
    "tuned": _NONE,
    "tuned-ada": _ADA,
    "tuned-diffaugment": _DIFFAUGMENT,
    "tuned-freezed": _NONE | _FREEZED,
    "tuned-diffaugment-freezed": _DIFFAUGMENT | _FREEZED,
}


def train(folder: Path, kimg: int, **flags: Any) -> dict[int, Path]:
    """The run's snapshots, by kimg."""
    if not list(folder.glob(f"*/network-snapshot-{kimg:06d}.pkl")):
        launch(plan_run(load_settings(_CONFIG, outdir=folder, kimg=kimg, metrics="none", **flags)))
    run = max(folder.glob(f"*/network-snapshot-{kimg:06d}.pkl")).parent
    return {int(path.stem[-6:]): path for path in sorted(run.glob("network-snapshot-*.pkl"))}


def train_recipe(name: str, source: str, target: str, workdir: Path) -> dict[int, Path]:
    flags = RECIPES[name] | {"data": target, "tick": 2, "snap": 1}
    if name.startswith("tuned"):
        snapshots = train(workdir / "source", _SOURCE_KIMG, data=source, tick=8, snap=2, **_NONE)
        # The usual half-life of 5 kimg would keep the average close to the source for much of the run.
        flags |= {"resume": snapshots[_SOURCE_KIMG], "ema_kimg": 1}
    return train(workdir / name, _KIMG, **flags)
