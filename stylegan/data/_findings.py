"""Decoding pictures, and what that shows: the bad, the blank and the repeated ones, and the levels in use."""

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

_BLANK_SPREAD = 6  # Levels of 255, which leaves room for the noise in a black frame of a video.
_DARK_LEVEL = 64  # Where 14 bits end in a file of 16.
_SAMPLE_SIDE = 64


@dataclass
class Findings:
    """Pictures are given by their places in the source."""

    count: int = 0  # Of those that are usable.
    skipped: dict[int, str] = field(default_factory=dict)
    changes: Counter[str] = field(default_factory=Counter)
    duplicates: dict[int, int] = field(default_factory=dict)  # Each with the first that has the same pixels.
    digest: str | None = None  # Of all the pixels. `None` until every picture has been decoded.
    hashes: bytes = b""  # For each usable picture, eight bytes that stand for its file and eight for its pixels.
    blank: Sequence[int] = ()
    levels: tuple[int, int] = (0, 255)  # Between which nearly all pictures lie.
    dark_count: int = 0  # Of the pictures that have nothing brighter than a quarter of white.

    @classmethod
    def of(cls, ledger: Ledger, source: Source, places: Sequence[int] | None = None) -> Self:
        """`places` are those of the ledger's pictures, if it does not hold the whole source in order."""
        where = np.arange(len(ledger.entries)) if places is None else np.asarray(places)
        skipped = {int(where[place]): reason for place, reason in ledger.skipped().items()}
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
        """If no more than these of the usable pictures are in use."""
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
        """A record may end after the digest, as those of the first release do."""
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
    """The usable pictures among `indices`, in order and decoded in parallel. `findings` is whole at the end."""
    ledger = Ledger.blank(len(indices))
    for place, pixels in decode_unread(source, recipe, ledger, indices):
        yield indices[place], pixels
    vars(findings).update(vars(Findings.of(ledger, source, indices)))


def decode_unread(
    source: Source, recipe: Recipe, ledger: Ledger, places: Sequence[int] | None = None
) -> Iterator[tuple[int, np.ndarray]]:
    """Enter the pictures that the ledger does not know yet, and yield the usable ones with their places in it."""

    def attempt(entry: int) -> tuple[np.ndarray, set[str], dict[str, Any]] | str:
        place = int(entry if places is None else places[entry])
        try:
            of_file = _hash_of_file(stored := source.read(place), source.describe(place))
            pixels, changes = decode(stored, source.describe(place), recipe)
        except BadPicture as reason:
            return str(reason)
        pixels = np.ascontiguousarray(pixels)
        own = hashlib.sha256(pixels.data).digest()[:8]
        hashes = np.frombuffer((of_file or own) + own, "<u8")
        return pixels, changes, {"hashes": hashes, "levels": _levels(pixels, "padded" in changes)}

    unread: Any = ledger.unread()
    with warnings.catch_warnings(action="ignore"):  # Pillow's do not say which file they mean.
        for entry, result in zip(unread, ordered_map(attempt, unread, "Preparing"), strict=True):
            if isinstance(result, str):
                ledger.enter(entry, result)
            else:
                ledger.enter(entry, tuple(sorted(result[1])), **result[2])
                yield int(entry), result[0]


def _levels(pixels: np.ndarray, is_padded: bool) -> list[int]:
    """As a ledger holds them. Padding and the most extreme thousandth, such as hot pixels, do not count."""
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
