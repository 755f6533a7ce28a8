"""The results of the memorisation metric: its record, its list of copies, and its summary for the console."""

import collections
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from torch import Tensor

from dnnlib.errors import UserError
from dnnlib.files import atomic_write
from dnnlib.notices import table
from metrics._copy_search import Match
from stylegan.images import save_image

CAVEAT = (
    "This check does not prove privacy. A model can give away parts of images, or who is in them, without copying a "
    "whole one, and other samples may be copies where these were not."
)

_SAMPLES_IN_FIGURE = 16
_NAMES_IN_RECORD = 20
_HIGH_BASELINE = 0.05


class CheckedImage(NamedTuple):
    name: str
    match: Match
    preview: Tensor


@dataclass
class CopyResults:
    """The copies found in one set of images. `name_of` gives the name of the training image with an index."""

    name_of: Callable[[int], str]
    count: int = 0
    copies: list[dict[str, Any]] = field(default_factory=list)
    closest: list[CheckedImage] = field(default_factory=list)

    @property
    def share(self) -> float:
        return len(self.copies) / self.count

    def add(self, checked: CheckedImage) -> None:
        self.count += 1
        if checked.match.score < 1:
            self.copies.append(self.entry(checked))
        self.closest = sorted([*self.closest, checked], key=lambda each: each.match.score)[:_SAMPLES_IN_FIGURE]

    def entry(self, checked: CheckedImage) -> dict[str, Any]:
        pixels, features, neighbours = checked.match
        return {
            "picture": checked.name,
            "is_copy": checked.match.score < 1,
            "nearest": [self.name_of(index) for index, _ in neighbours],
            "is_mirrored": neighbours[0][1],
            "pixel_ratio": round(pixels, 3),
            "feature_ratio": features and round(features, 3),
        }

    def facts(self) -> dict[str, Any]:
        """Return the entries for the metric's record. That is one line, so it names only the most copied files."""
        copied = collections.Counter(copy["nearest"][0] for copy in self.copies)
        return {"num_copied_files": len(copied), "copied_files": dict(copied.most_common(_NAMES_IN_RECORD))}


def list_file(picture: str | os.PathLike[str]) -> Path:
    return Path(picture).with_suffix(".json")


def check_destination(picture: str | os.PathLike[str] | None, metrics: Sequence[str]) -> None:
    """Check the path that the user gave for the figure, so that a mistake is reported before the metric runs."""
    if picture is None:
        return
    if "memorisation" not in metrics:
        raise UserError("--sheet is drawn by memorisation, which is not among --metrics. Add it.")
    if Path(picture).suffix.lower() not in PIL.Image.registered_extensions():
        raise UserError(f"{picture} does not end in the suffix of an image format. Use .png.")
    if not Path(picture).parent.is_dir():
        raise UserError(f"There is no folder for {picture}. Create {Path(picture).parent}, or give another path.")


def save(picture: str | os.PathLike[str], figure: np.ndarray, samples: CopyResults, baseline: CopyResults) -> None:
    """Save the figure, and the list of copies beside it. The list is JSON, since a spreadsheet could misread names."""
    listing = {
        "note": CAVEAT,
        "num_gen": samples.count,
        "num_baseline": baseline.count,
        "copies": samples.copies,
        "baseline_copies": baseline.copies,
        "shown": [samples.entry(checked) for checked in samples.closest],
    }
    save_image(figure, picture)
    with atomic_write(list_file(picture)) as file:
        file.write(json.dumps(listing, indent=1, ensure_ascii=False).encode(errors="backslashreplace"))


def summary(record: Mapping[str, Any], picture: str | os.PathLike[str] | None) -> str:
    """Format a record of `memorisation` for the console."""
    results, names = record["results"], list(record["copied_files"])
    reals = "held-out images" if record["held_out"] else "training images, each compared with the others"
    rows = {
        "Copies": f"{results['memorisation']:.1%} of {record['num_gen']:,} samples",
        "Baseline": f"{results['memorisation_baseline']:.1%} of {record['num_baseline']:,} {reals}",
        "Compared with": f"{record['num_real']:,} training images, by {record['detector']}",
    }
    if names:
        rows["Copied files"] = f"{record['num_copied_files']:,}, led by {', '.join(names[:5])}"
    if picture:
        rows["Details"] = f"{picture} shows the closest samples, and {list_file(picture)} lists every copy"
    notes = [CAVEAT]
    if results["memorisation_baseline"] >= _HIGH_BASELINE:
        notes.insert(0, "The real images have near-duplicates, so only a share well above the baseline shows copying.")
    if 0 < results["memorisation"] <= results["memorisation_baseline"]:
        notes.insert(0, "Samples are flagged no more often than real images are, so these matches may be chance.")
    return table(rows, notes)
