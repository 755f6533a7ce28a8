"""Plants copies of real images, and counts how many `memorisation` finds, and how many held-out images it flags.

Each of SOURCES is split at random into five parts. Each part is held out in turn, and the rest is the training set.
"""

import contextlib
import json
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import click
import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

import stylegan
from stylegan.data.image_folder import ImageFolderDataset

Change = Callable[[Image.Image, np.random.Generator], Image.Image]


def _shifted(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    """Along both axes, by a pixel up to a sixteenth of the side. The edge is repeated."""
    most = max(1, picture.width // 16)
    x, y = most + random.choice([-1, 1], 2) * random.integers(1, most + 1, 2)
    pixels = np.asarray(picture)
    padded = np.pad(pixels, [(most, most), (most, most), (0, 0)][: pixels.ndim], mode="edge")
    return Image.fromarray(padded).crop((x, y, x + picture.width, y + picture.height))


def _blurred(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    return picture.filter(ImageFilter.GaussianBlur(random.uniform(1, 2) * picture.width / 64))


def _brightened(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    return ImageEnhance.Brightness(picture).enhance(random.uniform(1.1, 1.3))


def _mirrored(picture: Image.Image, _random: np.random.Generator) -> Image.Image:
    return ImageOps.mirror(picture)


def _all_four(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    for change in (_shifted, _blurred, _brightened, _mirrored):
        picture = change(picture, random)
    return picture


def _zoomed(picture: Image.Image, _random: np.random.Generator) -> Image.Image:
    return ImageOps.crop(picture, picture.width // 16).resize(picture.size)


def _rotated(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    corner = picture.getpixel((0, 0))
    return picture.rotate(random.choice([-5, 5]), Image.Resampling.BICUBIC, fillcolor=corner)


PROMISED: dict[str, Change] = {
    "Shifted": _shifted,
    "Blurred": _blurred,
    "Brightened": _brightened,
    "Mirrored": _mirrored,
}
HARDER: dict[str, Change] = {"All four": _all_four, "Zoomed": _zoomed, "Rotated": _rotated}

_FOLDS, _PLANTED_PER_FOLD, _MOST_PICTURES = 5, 100, 3000
_LEAST_FOUND, _MOST_ACCUSED = 0.95, 0.05


@click.command(help=__doc__)
@click.argument("sources", nargs=-1, required=True)
@click.option("--seed", type=click.IntRange(min=0), default=1, show_default=True)
def main(sources: tuple[str, ...], seed: int) -> None:
    kinds, missed = [*PROMISED, *HARDER, "Held out"], []
    click.echo(f"| Set | Images | {' | '.join(kinds)} |\n{'|---' * (2 + len(kinds))}|")
    for source in sources:
        random = np.random.default_rng(seed)
        with contextlib.closing(ImageFolderDataset(source, resize=True)) as dataset:
            chosen = random.permutation(len(dataset))[:_MOST_PICTURES]
            pictures = [Image.fromarray(dataset[index][0].transpose(1, 2, 0).squeeze()) for index in chosen]
        shares = measure(pictures, random)
        click.echo(f"| {dataset.name} | {len(pictures):,} | {' | '.join(f'{shares[kind]:.1%}' for kind in kinds)} |")
        missed += [f"{dataset.name}: {kind}" for kind in PROMISED if shares[kind] <= _LEAST_FOUND]
        missed += [f"{dataset.name}: Held out"] * (shares["Held out"] >= _MOST_ACCUSED)
    if missed:
        targets = f"The targets are over {_LEAST_FOUND:.0%} of copies, and under {_MOST_ACCUSED:.0%} of held-out ones."
        raise click.ClickException("\n".join([f"{targets} Missed:", *missed]))


def measure(pictures: list[Image.Image], random: np.random.Generator) -> dict[str, float]:
    """The share of each kind that counts as a copy. A planted one must also be traced to the right file."""
    found: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for fold in range(_FOLDS):
        training = {f"{i}.png": picture for i, picture in enumerate(pictures) if i % _FOLDS != fold}
        samples = {f"Held out/{i}.png": picture for i, picture in enumerate(pictures) if i % _FOLDS == fold}
        for kind, change in (PROMISED | HARDER).items():
            originals = random.permutation(list(training))[:_PLANTED_PER_FOLD]
            samples |= {f"{kind}/{name}": change(training[name], random) for name in originals}
        counts.update(name.split("/")[0] for name in samples)
        for copy in _copies(samples, training):
            kind, original = copy["picture"].split("/")
            found[kind] += kind == "Held out" or original == copy["nearest"][0]
    return {kind: found[kind] / count for kind, count in counts.items()}


def _copies(samples: dict[str, Image.Image], training: dict[str, Image.Image]) -> list[dict[str, Any]]:
    """As a user would find them, from two folders. Nothing is left in the user's cache."""
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, DNNLIB_CACHE_DIR=scratch):
        root = Path(scratch)
        for folder, pictures in {"samples": samples, "training": training}.items():
            for name, picture in pictures.items():
                (path := root / folder / name).parent.mkdir(parents=True, exist_ok=True)
                picture.save(path, compress_level=1)
        stylegan.evaluate(root / "samples", root / "training", "memorisation", sheet=root / "copies.png")
        return json.loads((root / "copies.json").read_bytes())["copies"]


if __name__ == "__main__":
    main()
