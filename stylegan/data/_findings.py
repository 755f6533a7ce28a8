"""Decodes images, and collects what that reveals: damaged, blank and duplicate images, and their brightness."""

import dataclasses
import hashlib
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from PIL import Image

from dnnlib.errors import InputError
from dnnlib.parallel import ordered_map
from stylegan.data._ledger import Ledger
from stylegan.data.decoding import Stored, decode
from stylegan.data.errors import BadPicture
from stylegan.data.recipe import Recipe
from stylegan.data.sources.base import Source
from stylegan.data.survey import nothing_usable

_BLANK_SPREAD = 6  # In levels out of 255. This allows for the noise in a black video frame.
_DARK_LEVEL = 64  # This is the brightest that 14-bit values come out when they are stored in a 16-bit file.
_SAMPLE_SIDE = 64


@dataclass
class Findings:
    """What decoding a source's images revealed. Images are identified by their index in the source."""

    count: int = 0  # The number of usable images.
    skipped: dict[int, str] = field(default_factory=dict)
    changes: Counter[str] = field(default_factory=Counter)
    duplicates: dict[int, int] = field(default_factory=dict)  # Maps each copy to the first image like it.
    digest: str | None = None  # A hash of all the pixels, or `None` until every image has been decoded.
    hashes: bytes = b""  # For each usable image, an 8-byte hash of its file and one of its pixels.
    blank: Sequence[int] = ()
    levels: tuple[int, int] = (0, 255)  # Nearly all pixel values lie between these two.
    dark_count: int = 0  # The number of images with nothing brighter than a quarter of white.

    @classmethod
    def of(cls, ledger: Ledger, source: Source, indices: Sequence[int] | None = None) -> Self:
        """Summarise a ledger. If it covers only part of the source, `indices` gives each entry's index there."""
        where = np.arange(len(ledger.entries)) if indices is None else np.asarray(indices)
        skipped = {int(where[index]): reason for index, reason in ledger.skipped().items()}
        if not len(usable := ledger.usable()):
            raise nothing_usable(source, skipped)
        changes: Counter[str] = Counter()
        for done, count in ledger.tally().items():
            changes.update(dict.fromkeys(done, count))
        kept, hashes, levels = where[usable], ledger.entries["hashes"][usable], ledger.entries["levels"][usable]
        _, firsts, groups = np.unique(hashes[:, 1], return_index=True, return_inverse=True)
        repeats = np.flatnonzero(firsts[groups] != np.arange(len(kept)))
        return cls(
            len(kept),
            skipped,
            changes,
            dict(zip(kept[repeats].tolist(), kept[firsts[groups[repeats]]].tolist(), strict=True)),
            _digest(hashes),
            hashes.tobytes(),
            kept[levels[:, 2] <= _BLANK_SPREAD].tolist(),
            (int(np.quantile(levels[:, 0], 0.05)), int(np.quantile(levels[:, 1], 0.95))),
            int((levels[:, 1] < _DARK_LEVEL).sum()),
        )

    def only(self, rows: np.ndarray) -> Self:
        """Return the findings for a subset, given as positions among the usable images."""
        if self.digest is None:
            return self
        hashes = np.frombuffer(self.hashes, "<u8").reshape(-1, 2)[rows]
        return dataclasses.replace(
            self, count=len(rows), duplicates={}, digest=_digest(hashes), hashes=hashes.tobytes()
        )

    def to_json(self) -> Any:
        skipped, duplicates = list(self.skipped.items()), list(self.duplicates.items())
        brightness = self.blank, self.levels, self.dark_count
        return [self.count, skipped, self.changes, duplicates, self.digest, self.hashes.hex(), *brightness]

    @classmethod
    def from_json(cls, record: Any) -> Self:
        """Read the result of `to_json`. Records from the first release end after the digest."""
        count, skipped, changes, duplicates, pixels, *more = record
        findings = cls(count, dict(skipped), Counter(changes), dict(duplicates), pixels)
        if more:
            hashes, findings.blank, levels, findings.dark_count = more
            findings.hashes, findings.levels = bytes.fromhex(hashes), tuple(levels)
        return findings


def _digest(hashes: np.ndarray) -> str:
    return hashlib.sha256(hashes[:, 1].tobytes()).hexdigest()[:32]


def decode_all(
    source: Source, recipe: Recipe, indices: Sequence[int], findings: Findings
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index and pixels of each usable image among `indices`, in order, decoding in parallel.

    `findings` is filled in when the iterator is exhausted.
    """
    ledger = Ledger.blank(len(indices))
    for entry, pixels in decode_unread(source, recipe, ledger, indices):
        yield indices[entry], pixels
    vars(findings).update(vars(Findings.of(ledger, source, indices)))


def decode_unread(
    source: Source, recipe: Recipe, ledger: Ledger, indices: Sequence[int] | None = None
) -> Iterator[tuple[int, np.ndarray]]:
    """Decode the images that the ledger has no outcome for, and record the outcomes.

    Yields the ledger position and the pixels of each usable one. `indices` is as in `Findings.of`.
    """

    def attempt(entry: int) -> tuple[np.ndarray, set[str], dict[str, Any]] | str:
        index = int(entry if indices is None else indices[entry])
        try:
            of_file = _hash_of_file(stored := source.read(index), source.describe(index))
            pixels, changes = decode(stored, source.describe(index), recipe)
        except BadPicture as reason:
            return str(reason)
        pixels = np.ascontiguousarray(pixels)
        own = hashlib.sha256(pixels.data).digest()[:8]
        hashes = np.frombuffer((of_file or own) + own, "<u8")
        return pixels, changes, {"hashes": hashes, "levels": _levels(pixels, "padded" in changes)}

    unread: Any = ledger.unread()
    with warnings.catch_warnings(action="ignore"):  # Pillow's warnings do not name the file.
        for entry, result in zip(unread, ordered_map(attempt, unread, "Preparing"), strict=True):
            if isinstance(result, str):
                ledger.enter(entry, result)
            else:
                ledger.enter(entry, tuple(sorted(result[1])), **result[2])
                yield int(entry), result[0]


def _levels(pixels: np.ndarray, is_padded: bool) -> list[int]:
    """Return the ledger's `levels`, ignoring padding and the most extreme 0.1% of values, such as hot pixels."""
    if is_padded and (inside := (pixels != pixels[:, :1, :1]).any(0)).any():
        rows, columns = (np.flatnonzero(inside.any(axis)) for axis in (1, 0))
        pixels = pixels[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    step = math.ceil(max(pixels.shape[1:]) / _SAMPLE_SIDE)
    sample = np.sort(pixels[:, ::step, ::step], None, "stable")
    tail, spread = len(sample) // 1000, (pixels.max((1, 2)) - pixels.min((1, 2))).max()
    return [int(level) >> 8 * (pixels.itemsize - 1) for level in (sample[tail], sample[-1 - tail], spread)]


def _hash_of_file(stored: Stored, name: str) -> bytes | None:
    if isinstance(stored, np.ndarray | Image.Image):
        return None
    try:
        total = hashlib.sha256(stored.read()).digest()[:8]
    except OSError as error:
        stored.close()
        raise InputError(f"Cannot read {name}: {error.strerror}. Check the disk, and try again.") from error
    stored.seek(0)
    return total
