"""Compares --cfg=quick with the best plain recipe, which gets six times as long. Leave the machine idle meanwhile.

Each SUBJECT is a source of at least 2,000 images. Runs that WORKDIR already holds are not repeated. With the
defaults, each subject takes four hours.
"""

import contextlib
import itertools
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import torch
import torch.nn.functional as F

import stylegan
from metrics.distances import kernel_distance
from stylegan.data.image_folder import ImageFolderDataset
from stylegan.images import as_rgb, enlarge
from stylegan.perception import detectors

_SIDE, _JUDGED_SIDE, _SAMPLES = 32, 98, 500
_HELD_OUT = slice(1500, 2000)  # Of the shuffled images. Settings were chosen on the 500 before those.
_PLAIN = f"--config={Path(__file__).with_name('small_data.toml')}", "--gamma=0.5", "--aug=noaug", "--metrics=none"
ARMS = {"plain": (*_PLAIN, "--minutes=30"), "quick": ("--cfg=quick", "--mirror=1", "--minutes=5")}


class Result(NamedTuple):
    kimg: float
    score: float
    copies: float  # The share of the samples that `memorisation` flags, and that of held-out images.
    copies_held_out: float
    chroma: float  # Over that of the held-out images. The score misses dull colours.


def save_pictures(folder: Path, pictures: np.ndarray) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(pictures):
        stylegan.save_image(picture, folder / f"{number:04d}.png")


def read_pictures(source: str | Path, order: slice | None = None) -> np.ndarray:
    """NHWC. With `order`, that part of the images after shuffling."""
    with contextlib.closing(ImageFolderDataset(source, _SIDE, resize=True)) as dataset:
        chosen = np.random.RandomState(0).permutation(len(dataset))[order] if order else range(len(dataset))
        return np.stack([dataset[index][0].transpose(1, 2, 0) for index in chosen])


def split(subject: str, folder: Path, sizes: tuple[int, ...]) -> None:
    pictures = read_pictures(subject, slice(_HELD_OUT.stop))
    if len(pictures) < _HELD_OUT.stop:
        raise click.ClickException(f"{subject} has {len(pictures)} images, and {_HELD_OUT.stop} are needed.")
    for name, part in {"held-out": _HELD_OUT, **{f"train-{size}": slice(size) for size in sizes}}.items():
        if not (folder / name).exists():
            save_pictures(folder / name, pictures[part])


@torch.no_grad()
def judge(real: np.ndarray, generated: np.ndarray) -> float:
    """The kernel distance on DINOv2's features, which no arm trains against. Real images score about 0."""
    network = detectors.load("dinov2", torch.device("cpu")).network

    def features(pictures: np.ndarray) -> torch.Tensor:
        pixels = torch.from_numpy(np.stack([as_rgb(picture) for picture in pictures])).permute(0, 3, 1, 2).float()
        batches = (F.interpolate(batch, _JUDGED_SIDE, mode="bicubic") for batch in pixels.split(50))
        return torch.cat([network(pixel_values=detectors._standardised(batch)).pooler_output for batch in batches])

    return kernel_distance(features(real), features(generated), subsets=1)


def chroma(pictures: np.ndarray) -> float:
    return float(np.ptp(pictures, axis=3).mean())


def measure(outdir: Path, data: Path, flags: tuple[str, ...]) -> Result:
    """Train, unless that is done, and judge the last snapshot."""
    if not (kept := outdir / "result.json").exists():
        command = "-m", "stylegan_cli", "train", *flags, f"--data={data}", f"--outdir={outdir}", "--continue"
        subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
        kept.write_text(json.dumps(score(outdir, data)))
    return Result(*json.loads(kept.read_text()))


def score(outdir: Path, data: Path) -> Result:
    run, held_out = stylegan.Run(max(outdir.glob("0*"))), data.with_name("held-out")
    real, G = read_pictures(held_out), stylegan.load(run.snapshots[-1])
    save_pictures(outdir / "samples", samples := np.stack(list(stylegan.generate(G, range(_SAMPLES)))))
    copies = stylegan.evaluate(outdir / "samples", data, "memorisation", held_out=held_out, sheet=outdir / "copies.png")
    colour = chroma(samples) / chroma(real) if chroma(real) else 1
    shares = copies["memorisation"], copies["memorisation_baseline"]
    return Result(run.statistics[-1]["Progress/kimg"], judge(real, samples), *shares, colour)


@click.command(help=__doc__)
@click.argument("workdir", type=click.Path(path_type=Path))
@click.argument("subjects", metavar="SUBJECT...", nargs=-1, required=True)
@click.option("--size", "sizes", type=click.IntRange(1, 1000), multiple=True, default=(1000, 100))
@click.option("--seeds", type=click.IntRange(1), default=3)
def main(workdir: Path, subjects: tuple[str, ...], sizes: tuple[int, ...], seeds: int) -> None:
    click.echo("| Subject | Images | Arm | Seed | kimg | Score | Copies | Held-out copies | Chroma |\n" + "|---" * 9)
    losses: list[str] = []
    rows: list[np.ndarray] = []
    for (number, subject), size in itertools.product(enumerate(subjects), sizes):
        split(subject, folder := workdir / f"subject-{number}", sizes)
        scores: dict[str, list[float]] = {arm: [] for arm in ARMS}
        for arm, seed in itertools.product(ARMS, range(seeds)):
            outdir = folder / f"{arm}-{size}-{seed}"
            result = measure(outdir, folder / f"train-{size}", (*ARMS[arm], f"--seed={seed}"))
            figures = "{:.0f} | {:.1f} | {:.1%} | {:.1%} | {:.2f}".format(*result)
            click.echo(f"| {Path(subject).name} | {size} | {arm} | {seed} | {figures} |")
            scores[arm].append(result.score)
            rows += map(as_rgb, read_pictures(outdir / "samples")[:24])
        if max(scores["quick"]) > min(scores["plain"]):
            losses.append(f"{size} images of {subject}")
    stylegan.save_image(enlarge(stylegan.tile(rows, 24), 2), workdir / "samples.png")
    if losses:
        raise click.ClickException(f"The worst quick run is behind the best plain one on {', '.join(losses)}.")


if __name__ == "__main__":
    main()
