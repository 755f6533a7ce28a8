"""The files of `stylegan project`: reading its targets, and writing each target's results and their summary."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import stylegan
from dnnlib.errors import InputError
from stylegan._protocol import Generator
from stylegan.data.sources.trees import Folder
from stylegan.formats.projected import write_projected_w
from stylegan.tools._image_files import ImageWriter, distinct_file_names
from stylegan.tools.projection import Projection
from stylegan.tools.projection._folder import errors_of, write_errors
from stylegan_cli.common import echo_table, progress_bar, warn

W_FILE = "projected_w.npz"
_PAIRS_IN_GRID = 32


class Target(NamedTuple):
    file: Path
    outdir: Path  # The folder for its results.
    pixels: np.ndarray


def result_folders(target: Path, outdir: Path) -> dict[Path, Path]:
    """The folder for the results of each image. In a folder of targets, at any depth, each gets its own."""
    if not target.is_dir():
        return {target: outdir}
    files = Folder(target.name, target).names
    names = distinct_file_names([str(Path(file).with_suffix("")) for file in files])
    return {target / file: outdir / name for file, name in zip(files, names, strict=True)}


def read_targets(G: Generator, target: Path, folders: Mapping[Path, Path], **framing: Any) -> Iterator[Target]:
    """Decode each image when it is needed. In a folder, one that cannot be read is skipped with a warning."""
    count = 0
    for file, outdir in folders.items():
        try:
            pixels = stylegan.read_target(G, file, **framing)
        except InputError as error:
            if not target.is_dir():
                raise
            warn(f"{error} It is left out.")
        else:
            count += 1
            yield Target(file, outdir, pixels)
    if not count:
        raise InputError(f"{target} holds no image that can be read. Give an image, or a folder of images.")


@dataclasses.dataclass(frozen=True)
class ResultWriter:
    G: Generator
    record: Mapping[str, object]  # What each generated PNG says about its origin.
    loss: str
    tune_steps: int
    save_video: bool

    def write(self, target: Target, found: Projection) -> dict[str, np.ndarray]:
        """Write one target's results, and return the generated images by the stems of their files."""
        G, folder, writer = self.G, target.outdir, ImageWriter(self.G, "png")
        folder.mkdir(exist_ok=True)
        stylegan.save_image(target.pixels, folder / "target.png")
        write_projected_w(folder / W_FILE, found.ws)
        pictures = {"proj": next(stylegan.synthesize(G, found.ws))}
        writer.save(pictures["proj"], folder / "proj.png", self.record)
        if self.tune_steps:
            with step_progress(self.tune_steps) as progress:
                tuned = stylegan.tune(G, found.ws, target.pixels, self.tune_steps, loss=self.loss, progress=progress)
            stylegan.export(folder / "tuned.pkl", tuned)
            pictures["tuned"] = next(stylegan.synthesize(tuned, found.ws))
            writer.save(pictures["tuned"], folder / "tuned.png", {**self.record, "Tuning steps": self.tune_steps})
        if self.save_video:
            frames = (np.hstack([target.pixels, picture]) for picture in stylegan.synthesize(G, found.path))
            stylegan.write_video(folder / "proj.mp4", progress_bar(frames, len(found.path), "frame"), 10, 16_000_000)
        return pictures

    def write_all(self, source: Path, outdir: Path, results: Iterable[tuple[Target, Projection]]) -> None:
        """Write the results for the folder `source`, and a summary, which is also written if the command is stopped."""
        rows: list[dict[str, Any]] = []
        ws: list[torch.Tensor] = []
        pairs: list[np.ndarray] = []
        try:
            for target, found in results:
                pictures = self.write(target, found)
                row: dict[str, Any] = {
                    "file": target.file.relative_to(source).as_posix(),
                    "results": target.outdir.name,
                }
                for stem, picture in pictures.items():
                    errors = errors_of(self.G, picture, target.pixels, self.loss)
                    row |= {name if stem == "proj" else f"{stem}_{name}": value for name, value in errors.items()}
                rows.append(row)
                ws.append(found.ws.clone())
                if len(pairs) < _PAIRS_IN_GRID:
                    pairs.append(np.hstack([target.pixels, pictures["proj"]]))
        finally:
            if rows:
                write_errors(outdir / "errors.csv", rows)
                write_projected_w(outdir / W_FILE, torch.cat(ws))
                stylegan.save_image(stylegan.tile(pairs, min(len(pairs), 4)), outdir / "grid.png")
        worst, median = max(rows, key=lambda row: row[self.loss]), np.median([row["psnr"] for row in rows])
        summary = {
            "Projected": f"{len(rows)} images, with a median match of {median:.1f} dB",
            "Matched worst": f"{worst['file']}, with a distance of {worst[self.loss]:.3g} and {worst['psnr']:.1f} dB",
            "Errors": outdir / "errors.csv",
            "Side by side": outdir / "grid.png",
            "All w": outdir / W_FILE,
        }
        echo_table(summary)


@contextlib.contextmanager
def step_progress(count: int) -> Iterator[Callable[[float], None]]:
    """Show a bar for `count` steps, and yield the function that advances it with the current distance."""

    def advance(distance: float) -> None:
        bar.set_postfix(distance=f"{distance:.4f}", refresh=False)
        bar.update()

    with progress_bar(None, count, "step") as bar:
        yield advance
