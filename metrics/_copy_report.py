"""What the copy check has found, as a record, as sentences, as a list and as a picture."""

import collections
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
from torch import Tensor

from dnnlib.errors import UserError
from dnnlib.files import atomic_write
from dnnlib.notices import _printable, table
from metrics._likeness import SHOWN, Verdict, resized
from stylegan.images import save_image

CAVEAT = (
    "This check proves no privacy. A model can give away parts of pictures, or who is in them, without copying a whole "
    "one, and other samples may be copies where these were not."
)

_ROWS, _COLUMNS = 8, 2
_CELL, _GAP, _LINE = 96, 12, 15  # In pixels.
_NAMES_IN_RECORD = 20
_HIGH_BASELINE = 0.05


class Judged(NamedTuple):
    name: str
    verdict: Verdict
    preview: Tensor


def previews(rgb: Tensor) -> Tensor:
    """NCHW pictures at the size of the sheet's cells."""
    height, width = (max(1, side * _CELL // max(rgb.shape[2:])) for side in rgb.shape[2:])
    return resized(rgb, (height, width))


@dataclass
class Findings:
    """Of one set of pictures. `name_of` gives a training picture's name."""

    name_of: Callable[[int], str]
    count: int = 0
    copies: list[dict[str, Any]] = field(default_factory=list)
    closest: list[Judged] = field(default_factory=list)

    @property
    def share(self) -> float:
        return len(self.copies) / self.count

    def add(self, judged: Judged) -> None:
        self.count += 1
        if judged.verdict.score < 1:
            self.copies.append(self.entry(judged))
        self.closest = sorted([*self.closest, judged], key=lambda each: each.verdict.score)[: _ROWS * _COLUMNS]

    def entry(self, judged: Judged) -> dict[str, Any]:
        pixels, features, neighbours = judged.verdict
        return {
            "picture": judged.name,
            "is_copy": judged.verdict.score < 1,
            "nearest": [self.name_of(index) for index, _ in neighbours],
            "is_mirrored": neighbours[0][1],
            "pixel_ratio": round(pixels, 3),
            "feature_ratio": features and round(features, 3),
        }

    def facts(self) -> dict[str, Any]:
        """For the metric's record, which is one line and so names only the files that were copied most."""
        copied = collections.Counter(copy["nearest"][0] for copy in self.copies)
        return {"num_copied_files": len(copied), "copied_files": dict(copied.most_common(_NAMES_IN_RECORD))}


def list_file(picture: str | os.PathLike[str]) -> Path:
    return Path(picture).with_suffix(".json")


def check_destination(picture: str | os.PathLike[str] | None, metrics: Sequence[str]) -> None:
    """Of a sheet that the user has asked for, before any time is spent."""
    if picture is None:
        return
    if "memorisation" not in metrics:
        raise UserError("--sheet is drawn by memorisation, which is not among --metrics. Add it.")
    if Path(picture).suffix.lower() not in PIL.Image.registered_extensions():
        raise UserError(f"{picture} does not end in the suffix of a picture format. Use .png.")
    if not Path(picture).parent.is_dir():
        raise UserError(f"There is no folder for {picture}. Create {Path(picture).parent}, or give another path.")


def save(
    picture: str | os.PathLike[str], samples: Findings, baseline: Findings, preview_of: Callable[[int], Tensor]
) -> None:
    """The sheet, and beside it the list. That is JSON, in which no file name can turn into a formula or a number."""
    listing = {
        "note": CAVEAT,
        "num_gen": samples.count,
        "num_baseline": baseline.count,
        "copies": samples.copies,
        "baseline_copies": baseline.copies,
        "shown": [samples.entry(judged) for judged in samples.closest],
    }
    save_image(_sheet(samples, baseline, preview_of), picture)
    with atomic_write(list_file(picture)) as file:
        file.write(json.dumps(listing, indent=1, ensure_ascii=False).encode(errors="backslashreplace"))


def _sheet(samples: Findings, baseline: Findings, preview_of: Callable[[int], Tensor]) -> np.ndarray:
    from matplotlib import get_data_path

    font = PIL.ImageFont.truetype(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 11)
    width, height = (1 + SHOWN) * _CELL + 2 * _GAP, samples.closest[0].preview.shape[1] + 2 * _LINE + _GAP
    top, rows = 2 * _LINE + 2 * _GAP, -(-len(samples.closest) // _COLUMNS)
    sheet = PIL.Image.new("RGB", (_GAP + _COLUMNS * width, top + rows * height), "white")
    draw = PIL.ImageDraw.Draw(sheet)
    title = "The samples most like copies, each followed by its nearest training pictures."
    draw.text((_GAP, _GAP), title, "black", font)
    shares = f"Copies: {samples.share:.1%} of the samples, and {baseline.share:.1%} of real pictures judged alike."
    draw.text((_GAP, _GAP + _LINE), f"{shares} This check proves no privacy.", "black", font)

    def caption(start: str, name: str) -> str:
        """A long name keeps its end."""
        name = _printable(name)
        while font.getlength(start + name) > width - _GAP:
            name = "…" + name[2:]
        return start + name

    for place, (name, verdict, preview) in enumerate(samples.closest):
        left, y = _GAP + place % _COLUMNS * width, top + place // _COLUMNS * height
        cells = [preview_of(index).flip(2) if mirrored else preview_of(index) for index, mirrored in verdict.neighbours]
        for column, cell in enumerate([preview, *cells]):
            x = left + column * _CELL + _GAP // 2 * (column > 0)
            sheet.paste(PIL.Image.fromarray(cell.permute(1, 2, 0).numpy()), (x, y))
        nearest, is_mirrored = verdict.neighbours[0]
        finding, colour = ("is a copy of ", "firebrick") if verdict.score < 1 else ("is nearest to ", "black")
        finding += "the mirrored " * is_mirrored
        for line, text in enumerate([caption("", name), caption(finding, samples.name_of(nearest))]):
            draw.text((left, y + preview.shape[1] + 2 + line * _LINE), text, colour, font)
    return np.asarray(sheet)


def summary(record: Mapping[str, Any], picture: str | os.PathLike[str] | None) -> str:
    """The result of `memorisation`, for a person."""
    results, names = record["results"], list(record["copied_files"])
    reals = "held-out pictures" if record["held_out"] else "training pictures, each judged against the others"
    rows = {
        "Copies": f"{results['memorisation']:.1%} of {record['num_gen']:,} samples",
        "Baseline": f"{results['memorisation_baseline']:.1%} of {record['num_baseline']:,} {reals}",
        "Compared with": f"{record['num_real']:,} training pictures, by {record['detector']}",
    }
    if names:
        rows["Copied files"] = f"{record['num_copied_files']:,}; most often {', '.join(names[:5])}"
    if picture:
        rows["Details"] = f"{picture} shows the closest samples, and {list_file(picture).name} lists every copy"
    notes = [CAVEAT]
    if results["memorisation_baseline"] >= _HIGH_BASELINE:
        notes.insert(0, "The real pictures repeat one another, so only a share well above the baseline shows copying.")
    return table(rows, notes)
