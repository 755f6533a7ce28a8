"""Decoding every picture once, to find the bad and the repeated ones and to keep the pixels that took work."""

import contextlib
import hashlib
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from dnnlib.errors import InputError
from dnnlib.files import atomic_write
from dnnlib.parallel import ordered_map
from stylegan.data.cache import Shelf, Unwritable, digest
from stylegan.data.decoding import Stored, decode
from stylegan.data.errors import BadPicture
from stylegan.data.handles import Reopening
from stylegan.data.recipe import Recipe
from stylegan.data.sources.base import Source
from stylegan.data.survey import Survey, nothing_usable

_DRY_RUN_PIXELS = 2**27  # About a second's decoding. A dry run takes a larger set's headers at their word.


@dataclass
class Findings:
    """Pictures are given by their places in the source."""

    count: int = 0  # Of those that are usable.
    skipped: dict[int, str] = field(default_factory=dict)
    changes: Counter[str] = field(default_factory=Counter)
    duplicates: dict[int, int] = field(default_factory=dict)  # Each with the first that has the same pixels.
    digest: str | None = None  # Of all the pixels. `None` until every picture has been decoded.
    hashes: bytes = b""  # For each usable picture, eight bytes that stand for its file and eight for its pixels.

    def to_json(self) -> Any:
        skipped, duplicates = list(self.skipped.items()), list(self.duplicates.items())
        return [self.count, skipped, self.changes, duplicates, self.digest, self.hashes.hex()]

    @classmethod
    def from_json(cls, record: Any) -> Self:
        count, skipped, changes, duplicates, pixels, hashes = record
        return cls(count, dict(skipped), Counter(changes), dict(duplicates), pixels, bytes.fromhex(hashes))


def decode_all(
    source: Source, recipe: Recipe, indices: Sequence[int], findings: Findings
) -> Iterator[tuple[int, np.ndarray]]:
    """The usable pictures among `indices`, in order and decoded in parallel. `findings` is whole at the end."""

    def attempt(index: int) -> tuple[np.ndarray, set[str], bytes] | str:
        try:
            of_file = _hash_of_file(stored := source.read(index), source.describe(index))
            pixels, changes = decode(stored, source.describe(index), recipe)
        except BadPicture as reason:
            return str(reason)
        pixels = np.ascontiguousarray(pixels)
        own = hashlib.sha256(pixels.data).digest()[:8]
        return pixels, changes, (of_file or own) + own

    both = bytearray()
    with warnings.catch_warnings(action="ignore"):  # Pillow's do not say which file they mean.
        for index, result in zip(indices, ordered_map(attempt, indices, "Preparing"), strict=True):
            if isinstance(result, str):
                findings.skipped[index] = result
            else:
                findings.changes.update(result[1])
                findings.count += 1
                both += result[2]
                yield index, result[0]
    if not both:
        raise nothing_usable(source, findings.skipped)
    findings.hashes, hashes = bytes(both), np.frombuffer(both, np.uint64)[1::2]
    kept = np.fromiter((index for index in indices if index not in findings.skipped), np.int64)
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    originals = kept[firsts[groups]]
    findings.duplicates = dict(
        zip(kept[originals != kept].tolist(), originals[originals != kept].tolist(), strict=True)
    )
    findings.digest = hashlib.sha256(hashes.tobytes()).hexdigest()[:32]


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


class PixelFile:
    """Prepared pictures, back to back. They are read, since mapped pages would count as the process's memory."""

    def __init__(self, path: Path, shape: Sequence[int]) -> None:
        self.path, self.shape = path, shape
        self._file = Reopening(path.open, "rb")

    def holds(self, count: int) -> bool:
        return self.path.exists() and self.path.stat().st_size == count * math.prod(self.shape)

    def read(self, row: int) -> np.ndarray:
        pixels = np.empty(self.shape, np.uint8)
        with self._file.held() as file:
            file.seek(row * pixels.size)
            if file.readinto(pixels.data) != pixels.size:
                raise InputError(f"{self.path} was cut short while in use. Start again, and it will be made anew.")
        return pixels

    def close(self) -> None:
        self._file.close()


class Workshop:
    """Surveys and prepares a source, or finds that done in the cache. A dry run writes nothing."""

    def __init__(self, source: Source, dry_run: bool = False) -> None:
        self._source, self._dry_run = source, dry_run
        self._shelf = Shelf(source.name, source.location, source.state())

    def survey(self) -> Survey:
        if record := self._shelf.load("survey.json"):
            return Survey.from_json(record)
        survey = Survey.take(self._source)
        with self._writing(needed=False) as writable:
            if writable:
                self._shelf.save("survey.json", survey.to_json())
        return survey

    def prepare(self, survey: Survey, recipe: Recipe) -> tuple[Findings, PixelFile | None]:
        """There is no file if the pictures are to be read from the source."""
        plain = survey.uniform
        in_place = plain is not None and recipe.transform is None and plain.channels == recipe.channels
        key, count = digest(recipe), len(self._source.names)
        file = None if in_place else PixelFile(self._shelf.path(f"{key}.pixels"), recipe.shape)
        if findings := self._find(key, file):
            return findings, file
        if self._dry_run and sum(math.prod(size) * n for size, n in survey.tally("size").items()) > _DRY_RUN_PIXELS:
            return Findings(survey.headers.total(), survey.skipped), None

        with self._writing(needed=not in_place) as writable:
            if findings := self._find(key, file):  # Another process may have been first.
                return findings, file
            findings, file = Findings(), file if writable else None
            if file:
                self._shelf.need_space(count * math.prod(recipe.shape))
            with atomic_write(file.path, durable=True) if file else contextlib.nullcontext() as output:
                for _, pixels in decode_all(self._source, recipe, range(count), findings):
                    if output:
                        output.write(pixels.data)
            if writable:
                self._shelf.save(f"{key}.json", findings.to_json())
        return findings, file

    def _find(self, key: str, file: PixelFile | None) -> Findings | None:
        if not (record := self._shelf.load(f"{key}.json")):
            return None
        findings = Findings.from_json(record)
        return findings if file is None or file.holds(findings.count) else None

    @contextlib.contextmanager
    def _writing(self, needed: bool) -> Iterator[bool]:
        """Whether to write. A set that is read in place loses only time by a read-only cache."""
        with contextlib.ExitStack() as stack:
            try:
                if not self._dry_run:
                    stack.enter_context(self._shelf.writing())
                writable = not self._dry_run
            except Unwritable:
                if needed:
                    raise
                writable = False
            yield writable
