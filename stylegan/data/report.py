"""Describes what a dataset holds and how it was converted, for the user."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from dnnlib.notices import some_of
from stylegan import _attributes
from stylegan._shapes import as_resolution, nearest_sizes
from stylegan._window import window_text
from stylegan.data._label_files import unread_tables
from stylegan.data._label_warnings import label_warnings
from stylegan.data.codecs import suffix_of
from stylegan.data.decoding import SCALED
from stylegan.data.labels import Labels
from stylegan.data.preparation import Findings
from stylegan.data.recipe import Recipe
from stylegan.data.sources.base import Source
from stylegan.data.survey import Survey

KINDS = {1: "grey", 2: "grey with transparency", 3: "RGB", 4: "RGBA"}

_NOTABLE_LOSS = 0.2  # A square crop discards a quarter of a 4:3 photograph.
_LITTLE_RANGE = 0.3
_FAR_BELOW = 0.5  # Images below this fraction of the resolution are reported as very small.


@dataclass(frozen=True)
class Report:
    """What was found in a dataset. `summary` gives the rows of a table, and `notes` gives the warnings."""

    source: Source
    survey: Survey
    recipe: Recipe
    findings: Findings
    labels: Labels | None
    label_fault: str | None = None
    is_size_chosen: bool = False  # The resolution was chosen automatically.
    near_duplicates: Mapping[int, int] = field(default_factory=dict)  # Maps each to the image to keep.
    is_deduped: bool = False  # The near-duplicates are left out.
    judges_labels: bool = True  # The notes include warnings about the labels.

    def summary(self, most: int = 12) -> dict[str, str]:
        """Return the rows of a table. Lists are cut after `most` entries."""
        channels, height, width = self.recipe.shape
        kinds = [f"{count:,} {KINDS[kind]}" for kind, count in self.survey.tally("channels").most_common()]
        names, findings = self.source.names, self.findings
        copies = [f"{names[copy]} = {names[original]}" for copy, original in findings.duplicates.items()]
        alike = [
            f"{names[copy]} ~ {names[original]}"
            for copy, original in self.near_duplicates.items()
            if copy not in findings.duplicates
        ]
        treatment = "left out" if self.is_deduped else "kept (--dedupe leaves them out)"
        small, blank = self._far_too_small(), [] if self._uses_little_range else findings.blank
        other_files = Counter(suffix_of(name) or "other" for name in self.source.ignored).most_common()
        rows = {
            "Dataset": self.source.location,
            "Pictures": f"{', '.join(kinds)}; {self._sizes()}",
            "Read as": f"{width}x{height} {KINDS[channels]}{', with 16 bits' * (self.recipe.bits > 8)}",
            "Window": "{:g} is black and {:g} is white".format(*self.recipe.window) if self.recipe.window else "",
            "Converted": "; ".join(f"{count:,} {change}" for change, count in findings.changes.most_common()),
            "Labels": self._labels(most),
            "Skipped": f"{len(findings.skipped):,}, named below" if findings.skipped else "",
            "Duplicates": f"{len(copies):,}, kept: {some_of(copies, most // 4)}" if copies else "",
            "Near-duplicates": f"{len(alike):,}, {treatment}: {some_of(alike, most // 4)}" if alike else "",
            "Blank": f"{len(blank):,}, kept: {some_of([names[i] for i in blank], most // 4)}" if blank else "",
            "Very small": f"{len(small):,} under half the resolution, kept: {some_of(small, most // 4)}"
            if small
            else "",
            "Other files": some_of([f"{count:,} {suffix}" for suffix, count in other_files], most),
        }
        return {label: value for label, value in rows.items() if value}

    def notes(self, most: int = 100) -> list[str]:
        """Return the warnings and notes, naming at most `most` skipped images."""
        skipped = list(self.findings.skipped.items())
        notes = [f"Warning: skipped {self.source.names[index]}, which {reason}." for index, reason in skipped[:most]]
        if len(skipped) > most:
            notes.append(f"Warning: skipped {len(skipped) - most:,} more. `stylegan info --all DATA` names them.")
        notes += self.source.notes
        if self.source.unfollowed:
            links = some_of(self.source.unfollowed, max(most // 20, 1))
            notes.append(f"Note: links that lead upward, or to folders already read, were not followed: {links}.")
        notes += self._label_notes()
        if len(ranges := [change for change in self.findings.changes if change.startswith(SCALED)]) > 1:
            notes.append(f"Warning: images were scaled {' and '.join(ranges)}. --window=LO,HI scales all alike.")
        if self._uses_little_range:
            notes.append(self._range_warning())
        else:
            notes += self._darkness_notes()
        if self.findings.changes["put over white"]:
            notes.append("Note: transparent parts were filled with white. --channels=4 keeps them.")
        if self.findings.changes["stretched"] and self.recipe.transform == "stretch":
            notes.append("Note: images were stretched out of shape. --transform=center-crop or pad avoids that.")
        if self.is_size_chosen and self.recipe.transform == "center-crop":
            notes += self._crop_notes()
        if self.findings.digest is None:
            notes.append("Note: only the images' headers were read. A real run checks their pixels too.")
        return notes

    def _label_notes(self) -> list[str]:
        notes = [f"Note: the labels cannot be used. {self.label_fault}"] if self.label_fault else []
        if self.labels and self.labels.unused:
            notes.append(f"Note: there are labels for {some_of(self.labels.unused)}, but no such images are in use.")
        if self.judges_labels and self.labels:
            notes += [*self.labels.notes, *label_warnings(self.labels)]
        elif self.judges_labels and not notes and (tables := unread_tables(self.source)):
            notes.append(f"Note: {some_of(tables)} may hold labels. --labels=FILE reads a table.")
        return notes

    @property
    def _uses_little_range(self) -> bool:
        low, high = self.findings.levels
        return high - low < _LITTLE_RANGE * 255

    def _range_warning(self) -> str:
        low, high = self.findings.levels
        look = "nearly black" if high < 64 else "nearly white" if low > 192 else "dull"
        advice = f"Narrow --window={window_text(self.recipe.window)}, or give" if self.recipe.window else "Give"
        example = ", such as --window=0,4095 for 12 bits" if self.survey.is_deep and not self.recipe.window else ""
        return (
            f"Warning: the images use only {(high - low + 1) / 256:.0%} of the range from black to white, so they "
            f"come out {look}. {advice} --window=auto or the values of black and white{example}."
        )

    def _darkness_notes(self) -> list[str]:
        """Warn about a dataset in which only some of the images use the whole range."""
        dark, depths = self.findings.dark_count, self.survey.tally("is_deep")
        start = f"Warning: {dark:,} of the images come out nearly black."
        if len(depths) > 1 and any(count / 2 < dark < 2 * count for count in depths.values()):
            return [
                f"{start} The set has {depths[True]:,} with more than 8 bits and {depths[False]:,} without, and no "
                "one window suits both. Convert each kind with the dataset tool and its own --window, or remove one."
            ]
        if 2 * dark > self.findings.count:
            return [f"{start} If they should be brighter, give --window the values of black and white."]
        return []

    def _far_too_small(self) -> list[str]:
        sizes = self.survey.sizes
        shares = sizes / np.array(self.recipe.size)
        share = shares.max(1) if self.recipe.transform == "pad" else shares.min(1)
        indices = np.flatnonzero((share > 0) & (share < _FAR_BELOW)).tolist()
        indices = [index for index in indices if index not in self.findings.skipped]
        return [f"{self.source.names[index]} ({sizes[index, 0]}x{sizes[index, 1]})" for index in indices]

    def _crop_notes(self) -> list[str]:
        sizes = np.array(list(self.survey.tally("size").elements()))
        aspects = sizes[:, 0] / sizes[:, 1]

        def discarded(width: int, height: int) -> float:
            """Return the fraction of the median image that a crop to this shape discards."""
            ratios = aspects * height / width
            return float(1 - np.median(np.minimum(ratios, 1 / ratios)))

        if (lost := discarded(*self.recipe.size)) < _NOTABLE_LOSS:
            return []
        area, aspect = math.prod(self.recipe.size), np.median(aspects)
        (better,) = nearest_sizes((math.sqrt(area * aspect), math.sqrt(area / aspect)), 1)
        note = f"Note: cropping to {self.recipe.size[0]}x{self.recipe.size[1]} discards {lost:.0%} of a typical image."
        if discarded(*better) < lost / 2:
            return [f"{note} --resolution={as_resolution(better)} would keep {1 - discarded(*better):.0%} of it."]
        return [f"{note} The images differ in shape, so no one size suits them. --transform=pad keeps them whole."]

    def _sizes(self) -> str:
        sizes = [f"{width}x{height}" for width, height in sorted(self.survey.tally("size"), key=np.prod)]
        return f"all {sizes[0]}" if len(sizes) == 1 else f"{len(sizes):,} sizes from {sizes[0]} to {sizes[-1]}"

    def _labels(self, most: int) -> str:
        if self.labels is None:
            return ""
        values, names = self.labels.values, self.labels.class_names
        origin = f", from {self.labels.origin}" if self.labels.origin else ""
        if values.ndim == 2:
            return _attributes.describe(self.labels.attributes or _attributes.raw_attributes(values), most) + origin
        classes = [f"{names[index] if names else index} ({n:,})" for index, n in enumerate(np.bincount(values))]
        return f"{len(classes):,} classes: {some_of(classes, most)}{origin}"
