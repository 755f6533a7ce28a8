"""Times the start on a folder of many files: at first, again, and with one more. Measures the memory of each."""

import io
import os
import tempfile
import time
from pathlib import Path

import click
from PIL import Image

from benchmarks.measure import in_fresh_process, peak_mb
from stylegan.data.image_folder import ImageFolderDataset


@click.command(help=__doc__)
@click.option("--count", type=click.IntRange(min=1000), default=100_000, show_default=True)
def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DNNLIB_CACHE_DIR"] = str(Path(scratch, "cache"))
        _write(folder := Path(scratch, "pictures"), range(count))
        seconds = {}
        for name in ("At first", "Again", "With one more"):
            if name == "With one more":
                _write(folder, range(count, count + 1))
            seconds[name], memory = in_fresh_process(_start, folder)
            click.echo(f"{name}: {seconds[name]:.1f} s and {memory:.0f} MB, {memory * 2**20 / count:.0f} bytes a file")
    if seconds["With one more"] > seconds["At first"] / 5:
        raise click.ClickException("The target is that one more image takes a fifth of the first start, or less.")


def _write(folder: Path, numbers: range) -> None:
    Image.effect_noise((40, 36), 20).convert("RGB").save(buffer := io.BytesIO(), "JPEG")
    for number in numbers:
        (shard := folder / f"{number // 1000:05d}").mkdir(parents=True, exist_ok=True)
        (shard / f"{number:08d}.jpg").write_bytes(buffer.getvalue())


def _start(folder: Path) -> tuple[float, float]:
    before, start = peak_mb(), time.perf_counter()
    dataset = ImageFolderDataset(folder, 32, resize=True)
    dataset.report().summary()
    dataset[len(dataset) - 1]
    return time.perf_counter() - start, peak_mb() - before


if __name__ == "__main__":
    main()
