"""Times the preparation of photographs and the loader, and measures the memory that a large set takes."""

import io
import os
import shutil
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from PIL import Image, ImageOps

from benchmarks.measure import best_time, in_fresh_process, peak_mb
from stylegan.data.export import export_dataset
from stylegan.data.image_folder import ImageFolderDataset
from training.batches import endless_batches
from training.config.translation import options_for_shape
from training.trainer import Trainer

_PHOTOGRAPHS, _SIDE = 96, 256
_CPU = torch.device("cpu")


@click.command(help=__doc__)
def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["DNNLIB_CACHE_DIR"] = str(folder / "cache")
        photographs = _write_photographs(folder / "photographs")
        plain = best_time(lambda: [_plainly(path) for path in photographs.iterdir()], 2)
        ours = best_time(lambda: _prepare_afresh(photographs), 2)
        click.echo(
            f"Preparing 3000x2000 JPEGs for {_SIDE} px: {1000 * ours / _PHOTOGRAPHS:.1f} ms each, {plain / ours:.1f}x"
        )

        margins = []
        for side, flags in ((32, {"cfg": "tiny"}), (_SIDE, {"batch": 4})):
            export_dataset(photographs, folder / "a.zip", size=(side, side), transform="center-crop")
            trained = _training_rate(side, flags)
            for name, path in (("cache", photographs), ("zip", folder / "a.zip")):
                margins.append((loaded := _loading_rate(path, side, flags)) / trained)
                click.echo(
                    f"Loading at {side} px from the {name}: {loaded:,.0f} a second, {margins[-1]:,.0f}x training"
                )

        paths = [in_fresh_process(_write_tiles, folder, count) for count in (20_000, 200_000)]
        few, many = (in_fresh_process(_memory_mb, path) for path in paths)
        per_picture = (many - few) * 2**20 / 180_000
        click.echo(
            f"Peak memory: {few:.0f} MB for 20,000 images and {many:.0f} for 200,000; {per_picture:.0f} bytes each"
        )
    # An image's pixels take 3072 bytes, and its entries in the indexes of the zip and the cache under 1000.
    if plain / ours < 4 or min(margins) < 10 or per_picture > 1024:
        raise click.ClickException("The targets are 4x, 10x, and no memory beyond the index.")


def _write_photographs(folder: Path) -> Path:
    """Noise with the falling spectrum and the file size of a photograph."""
    random = np.random.default_rng(0)
    layers = (random.normal(0, 1, (2000 // step, 3000 // step)).astype(np.float32) for step in (250, 50, 10, 2))
    grey = sum(
        weight * np.asarray(Image.fromarray(layer).resize((3000, 2000)))
        for weight, layer in zip((40, 20, 10, 5), layers, strict=True)
    )
    pixels = (
        np.stack([grey + 128, grey * 0.8 + 110, np.roll(grey, 40, 1) * 0.5 + 100], -1).clip(0, 255).astype(np.uint8)
    )
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=90)
    folder.mkdir()
    for index in range(_PHOTOGRAPHS):
        (folder / f"{index}.jpg").write_bytes(buffer.getvalue())
    click.echo(f"{_PHOTOGRAPHS} photographs of {buffer.tell() / 2**20:.1f} MB, {os.cpu_count()} cores")
    return folder


def _plainly(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return ImageOps.fit(image.convert("RGB"), (_SIDE, _SIDE), Image.Resampling.LANCZOS)


def _prepare_afresh(folder: Path) -> None:
    shutil.rmtree(os.environ["DNNLIB_CACHE_DIR"], ignore_errors=True)
    ImageFolderDataset(folder, _SIDE, resize=True).close()


def _training_rate(side: int, flags: dict[str, Any]) -> float:
    """Only the main phases count, so the real rate is a little lower."""
    options = options_for_shape(side, **flags)
    trainer = Trainer(options, ImageFolderDataset("demo", side, resize=True), _CPU)
    trainer.iteration, count = 1, options.batch_size
    return count / best_time(lambda: trainer.step(torch.zeros(count, 3, side, side), torch.zeros(count, 0)), 2)


def _loading_rate(path: Path, side: int, flags: dict[str, Any], count: int = 2000) -> float:
    options = options_for_shape(side, **flags)
    batches = endless_batches(ImageFolderDataset(path, side, resize=True), options, _CPU)
    start = time.perf_counter()
    for _ in range(count // options.batch_size):
        next(batches)
    return count / (time.perf_counter() - start)


def _write_tiles(folder: Path, count: int) -> Path:
    Image.effect_noise((40, 36), 20).convert("RGB").save(buffer := io.BytesIO(), "JPEG")
    with zipfile.ZipFile(path := folder / f"{count}.zip", "w") as archive:
        for index in range(count):
            archive.writestr(f"{index:06d}.jpg", buffer.getvalue())
    return path


def _memory_mb(path: Path) -> float:
    """Preparing a set, and then loading 20,000 images from all over it."""
    before = peak_mb()
    _loading_rate(path, 32, {"cfg": "tiny"}, 20_000)
    return peak_mb() - before


if __name__ == "__main__":
    main()
