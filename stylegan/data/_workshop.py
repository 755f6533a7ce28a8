"""Surveys and prepares a source. Results are cached for each image, so only new and changed ones are read."""

import contextlib
import os
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from dnnlib.errors import InputError
from dnnlib.files import named_errors
from stylegan._window import AUTO, Window, as_window
from stylegan.data import _deep
from stylegan.data._findings import Findings, decode_unread
from stylegan.data._ledger import Ledger
from stylegan.data._near_duplicates import find_near_duplicates
from stylegan.data._pixel_file import PixelFile
from stylegan.data.cache import PerPictureShelf, Unwritable, digest
from stylegan.data.decoding import decode, own_values
from stylegan.data.errors import BadPicture
from stylegan.data.recipe import Recipe
from stylegan.data.sources.base import Source, hashed
from stylegan.data.survey import Survey, inspect_unread, nothing_usable

_DRY_RUN_PIXELS = 2**27  # This takes about a second to decode. Above it, a dry run reads only the headers.
_WINDOW_SAMPLE = 200
_LEAST_SPAN = 4


class Workshop:
    """Surveys a source and prepares its pixels, reusing what the cache has. With `dry_run`, it writes nothing."""

    def __init__(self, source: Source, dry_run: bool = False) -> None:
        self._source, self._dry_run = source, dry_run
        self._shelf, self._states = PerPictureShelf(source.name, source.location), source.picture_states()

    def survey(self) -> Survey:
        """Read the header of every image that the cache does not know, and summarise all the headers."""
        ledger = Ledger.load(path := self._shelf.path("headers.npz"), self._states)
        inspect_unread(self._source, ledger)
        survey = Survey.of(ledger, self._source)
        if not ledger.is_saved:
            with self._writing(needed=False) as writable:
                if writable:
                    ledger.save(path)
        return survey

    def window(self, survey: Survey, requested: str | Window | None) -> Window | None:
        """Return the window that `requested` means. For `"auto"`, it is fitted to a sample of the images.

        The sample is chosen by the hashes of the names, so it changes little as the dataset grows.
        """
        if not isinstance(requested, str) or requested != AUTO:
            return None if requested is None else as_window(requested)
        indices = np.delete(np.arange(len(self._states)), list(survey.skipped))
        chosen = indices[hashed(self._source.names[index] for index in indices.tolist()).argsort()[:_WINDOW_SAMPLE]]
        key = digest(self._states[chosen].tolist())
        if (record := self._shelf.load("window.json")) and record["key"] == key:
            return tuple(record["window"])

        def pictures() -> Iterator[_deep.Values]:
            for index in np.sort(chosen).tolist():
                with contextlib.suppress(BadPicture):
                    yield own_values(self._source.read(index), self._source.describe(index))

        with warnings.catch_warnings(action="ignore"):  # Pillow's warnings do not name the file.
            if not (window := _deep.fitting_window(pictures())):
                raise InputError(f"The images of {self._source.location} all have one value. Give --window=LO,HI.")
        self._remember("window.json", {"key": key, "window": window})
        return window

    def prepare(self, survey: Survey, recipe: Recipe) -> tuple[Findings, PixelFile | None]:
        """Decode every image by `recipe`, and return the findings and the cache file with the pixels.

        The file is `None` if the images need no conversion, or in a dry run. They are then read from the source.
        """
        is_plain = survey.uniform is not None and survey.uniform.channels == recipe.channels
        in_place = is_plain and recipe.transform is None and recipe.window is None and recipe.bits == 8
        ledger = self._ledger(recipe, in_place)
        if len(unread := ledger.unread()) or not ledger.is_saved:
            if self._dry_run and survey.sizes[unread].prod(1, np.int64).sum() > _DRY_RUN_PIXELS:
                return Findings(survey.headers.total(), survey.skipped), None
            with self._writing(needed=not in_place) as writable:
                if writable:  # The ledger is loaded again, since another process may have done the work meanwhile.
                    self._update(ledger := self._ledger(recipe, in_place), recipe, in_place)
                elif len(unread):
                    for _ in decode_unread(self._source, recipe, ledger):
                        pass
                    in_place = True
        findings = Findings.of(ledger, self._source)
        return findings, None if in_place else self._file(ledger, recipe)

    def near_duplicates(self, survey: Survey, recipe: Recipe) -> dict[int, int]:
        """Map the index of each near-duplicate to that of the image to keep, which is the larger one."""
        findings, file = self.prepare(survey, recipe)
        if findings.digest is None:
            return {}
        indices = np.delete(np.arange(len(self._states)), list(findings.skipped))
        preferred = np.argsort(-survey.sizes[indices].prod(1, np.int64), kind="stable")
        name, key = f"{digest(recipe)}-alike.json", digest((findings.digest, hash(tuple(preferred.tolist()))))

        def read(row: int) -> np.ndarray:
            index = int(indices[row])
            return file.read(row) if file else decode(self._source.read(index), self._source.describe(index), recipe)[0]

        if not (record := self._shelf.load(name)) or record["key"] != key:
            with contextlib.closing(file) if file else contextlib.nullcontext():
                span = max(findings.levels[1] - findings.levels[0], _LEAST_SPAN)
                record = {"key": key, "rows": list(find_near_duplicates(read, preferred, span).items())}
            self._remember(name, record)
        return {int(indices[copy]): int(indices[original]) for copy, original in record["rows"]}

    def ledger_path(self, recipe: Recipe) -> Path:
        return self._shelf.path(f"{digest(recipe)}.npz")

    def _ledger(self, recipe: Recipe, in_place: bool) -> Ledger:
        ledger = Ledger.load(self.ledger_path(recipe), self._states)
        if in_place or ("file" in ledger.metadata and self._file(ledger, recipe).holds(ledger.metadata["rows"])):
            return ledger
        return Ledger(self._states)

    def _file(self, ledger: Ledger, recipe: Recipe) -> PixelFile:
        rows = ledger.entries["row"][ledger.usable()]
        return PixelFile(self._shelf.folder / ledger.metadata["file"], recipe.shape, recipe.dtype, rows)

    def _update(self, ledger: Ledger, recipe: Recipe, in_place: bool) -> None:
        with contextlib.nullcontext() if in_place else self._appending(ledger, recipe) as output:
            for index, pixels in decode_unread(self._source, recipe, ledger):
                if output:
                    _append(output, ledger, index, pixels)
            if not len(ledger.usable()):
                raise nothing_usable(self._source, ledger.skipped())  # Raised here, so that no empty file is kept.
        if in_place:
            ledger.metadata = {}  # The ledger now has images that an earlier pixel file lacks.
        ledger.save(self.ledger_path(recipe))
        self._remove_outdated(ledger.metadata.get("file"))

    def _remove_outdated(self, own: str | None) -> None:
        """Delete pixel files that were replaced, or of which half the images have left the source."""
        for path in self._shelf.folder.glob("*.pixels"):
            if path.name != own:
                ledger = Ledger.load(path.with_name(f"{path.name.rpartition('-')[0]}.npz"), self._states)
                if ledger.metadata.get("file") != path.name or 2 * len(ledger.usable()) <= ledger.metadata["rows"]:
                    with contextlib.suppress(OSError):  # Windows cannot delete it while a run reads it.
                        path.unlink()

    @contextlib.contextmanager
    def _appending(self, ledger: Ledger, recipe: Recipe) -> Iterator[IO[bytes]]:
        """Open the pixel file for appending.

        Existing rows never move, because other runs may be reading them. When most are unused, the rest are copied to a
        new file.
        """
        kept, size = ledger.usable(), np.empty(recipe.shape, recipe.dtype).nbytes
        old = self._file(ledger, recipe) if len(kept) else None
        if is_new := old is None or 2 * len(kept) < ledger.metadata["rows"]:
            ledger.metadata = {
                "file": self._shelf.path(f"{digest(recipe)}-{uuid.uuid4().hex[:8]}.pixels").name,
                "rows": 0,
            }
        path, start = self._shelf.folder / ledger.metadata["file"], ledger.metadata["rows"] * size
        self._shelf.need_space((len(ledger.unread()) + is_new * len(kept)) * size)
        try:
            with named_errors(path), path.open("wb" if is_new else "r+b") as output:
                output.seek(start)  # A killed process may have left data beyond this point.
                if old and is_new:
                    with contextlib.closing(old):
                        for row, index in enumerate(kept.tolist()):
                            _append(output, ledger, index, old.read(row))
                yield output
                output.truncate()
                os.fsync(output.fileno())
        except BaseException:
            with contextlib.suppress(OSError):
                os.truncate(path, start) if start else path.unlink()
            raise

    def _remember(self, name: str, record: object) -> None:
        with self._writing(needed=False) as writable:
            if writable:
                self._shelf.save(name, record)

    @contextlib.contextmanager
    def _writing(self, needed: bool) -> Iterator[bool]:
        """Lock the cache, and yield whether it may be written. A read-only cache is an error only if `needed`."""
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


def _append(output: IO[bytes], ledger: Ledger, index: int, pixels: np.ndarray) -> None:
    output.write(pixels.data)
    ledger.entries["row"][index] = ledger.metadata["rows"]
    ledger.metadata["rows"] += 1
