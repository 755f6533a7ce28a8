"""Compares training from scratch with fine-tuning, on a small set of images. It takes two hours on one core.

A network is first trained on SOURCE. Every recipe then trains on TARGET for the same length, and its snapshots are
scored against HELD_OUT, a larger set like TARGET. Runs that WORKDIR already holds are not repeated.
"""

import json
from pathlib import Path
from typing import Any

import click
import numpy as np

import stylegan
from metrics.catalogue import QUICK
from metrics.metric_main import calc_metric
from training.config.plan import plan_run
from training.config.presets import load_settings
from training.launch import launch

_CONFIG = Path(__file__).with_suffix(".toml")
_SOURCE_KIMG, _KIMG = 96, 24
_SCORED_KIMG = (2, 4, 6, 12, 18, 24)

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


def score(snapshot: Path, held_out: str) -> float:
    G = stylegan.load(snapshot)
    reals = {"class_name": "training.dataset.ImageFolderDataset", "path": held_out, "resize": True}
    return calc_metric(QUICK, G=G, dataset_kwargs=reals | {"resolution": G.img_resolution}, num_samples=1000).results[
        QUICK
    ]


@click.command(help=__doc__)
@click.argument("source")
@click.argument("target")
@click.argument("held_out")
@click.argument("workdir", type=click.Path(path_type=Path))
def main(source: str, target: str, held_out: str, workdir: Path) -> None:
    runs = {name: train_recipe(name, source, target, workdir) for name in RECIPES}
    scores = {}
    for name, snapshots in runs.items():
        if not (kept := workdir / name / "scores.json").exists():
            kept.write_text(
                json.dumps({kimg: score(path, held_out) for kimg, path in snapshots.items() if kimg in _SCORED_KIMG})
            )
        scores[name] = {int(kimg): value for kimg, value in json.loads(kept.read_text()).items()}

    click.echo(
        f"\n| Recipe | {' | '.join(f'{kimg} kimg' for kimg in _SCORED_KIMG)} |\n|{'---|' * (len(_SCORED_KIMG) + 1)}"
    )
    for name, row in scores.items():
        click.echo(f"| {name} | {' | '.join(f'{row[kimg]:.0f}' for kimg in _SCORED_KIMG)} |")
    rows = [list(stylegan.generate(stylegan.load(snapshots[_KIMG]), range(16))) for snapshots in runs.values()]
    stylegan.save_image(stylegan.tile(np.concatenate(rows), 16), workdir / "samples.png")

    bar, needed = min(
        (value, kimg) for name in scores if name.startswith("scratch") for kimg, value in scores[name].items()
    )
    reached = min(
        (kimg for name in scores if name.startswith("tuned") for kimg in _SCORED_KIMG if scores[name][kimg] <= bar),
        default=None,
    )
    click.echo(f"\nFrom scratch, the best is {bar:.0f} at {needed} kimg. Fine-tuning is as good by {reached} kimg.")
    if reached is None or 4 * reached > needed:
        raise click.ClickException("The target is a quarter of the images.")


if __name__ == "__main__":
    main()
