"""Surveying and preparing a source. The cache holds what is known, so only new and changed pictures are read."""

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
from stylegan.data.cache import LastingShelf, Unwritable, digest
from stylegan.data.decoding import decode, own_values
from stylegan.data.errors import BadPicture
from stylegan.data.recipe import Recipe
from stylegan.data.sources.base import Source, hashed
from stylegan.data.survey import Survey, inspect_unread

_DRY_RUN_PIXELS = 2**27  # About a second's decoding. A dry run takes a larger set's headers at their word.
_WINDOW_SAMPLE = 200
_LEAST_SPAN = 4


class Workshop:
    """Surveys and prepares a source, or finds that done in the cache. A dry run writes nothing."""

    def __init__(self, source: Source, dry_run: bool = False) -> None:
        self._source, self._dry_run = source, dry_run
        self._shelf, self._states = LastingShelf(source.name, source.location), source.picture_states()

    def survey(self) -> Survey:
        ledger = Ledger.load(path := self._shelf.path("headers.npz"), self._states)
        inspect_unread(self._source, ledger)
        survey = Survey.of(ledger, self._source)
        if not ledger.is_saved:
            with self._writing(needed=False) as writable:
                if writable:
                    ledger.save(path)
        return survey

    def window(self, survey: Survey, wish: str | Window | None) -> Window | None:
        """For `auto`, a sample of the pictures decides. It is chosen by name, so it changes little as the set grows."""
        if not isinstance(wish, str) or wish != AUTO:
            return None if wish is None else as_window(wish)
        places = np.delete(np.arange(len(self._states)), list(survey.skipped))
        chosen = places[hashed(self._source.names[place] for place in places.tolist()).argsort()[:_WINDOW_SAMPLE]]
        key = digest(self._states[chosen].tolist())
        if (record := self._shelf.load("window.json")) and record["key"] == key:
            return tuple(record["window"])

        def pictures() -> Iterator[_deep.Values]:
            for place in np.sort(chosen).tolist():
                with contextlib.suppress(BadPicture):
                    yield own_values(self._source.read(place), self._source.describe(place))

        with warnings.catch_warnings(action="ignore"):  # Pillow's do not say which file they mean.
            if not (window := _deep.fitting_window(pictures())):
                raise InputError(f"The pictures of {self._source.location} all have one value. Give --window=LO,HI.")
        self._remember("window.json", {"key": key, "window": window})
        return window

    def prepare(self, survey: Survey, recipe: Recipe) -> tuple[Findings, PixelFile | None]:
        """There is no file if the pictures are to be read from the source."""
        is_plain = survey.uniform is not None and survey.uniform.channels == recipe.channels
        in_place = is_plain and recipe.transform is None and recipe.window is None and recipe.bits == 8
        ledger = self._ledger(recipe, in_place)
        if len(unread := ledger.unread()) or not ledger.is_saved:
            if self._dry_run and survey.sizes[unread].prod(1, np.int64).sum() > _DRY_RUN_PIXELS:
                return Findings(survey.headers.total(), survey.skipped), None
            with self._writing(needed=not in_place) as writable:
                if writable:  # Another process may have been first.
                    self._update(ledger := self._ledger(recipe, in_place), recipe, in_place)
                elif len(unread):
                    for _ in decode_unread(self._source, recipe, ledger):
                        pass
                    in_place = True
        findings = Findings.of(ledger, self._source)
        return findings, None if in_place else self._file(ledger, recipe)

    def near_duplicates(self, survey: Survey, recipe: Recipe) -> dict[int, int]:
        """The places of the pictures that nearly repeat another, each with that one's. The larger one stands."""
        findings, file = self.prepare(survey, recipe)
        if findings.digest is None:
            return {}
        places = np.delete(np.arange(len(self._states)), list(findings.skipped))
        preferred = np.argsort(-survey.sizes[places].prod(1, np.int64), kind="stable")
        name, key = f"{digest(recipe)}-alike.json", digest((findings.digest, hash(tuple(preferred.tolist()))))

        def read(row: int) -> np.ndarray:
            place = int(places[row])
            return file.read(row) if file else decode(self._source.read(place), self._source.describe(place), recipe)[0]

        if not (record := self._shelf.load(name)) or record["key"] != key:
            with contextlib.closing(file) if file else contextlib.nullcontext():
                span = max(findings.levels[1] - findings.levels[0], _LEAST_SPAN)
                record = {"key": key, "rows": list(find_near_duplicates(read, preferred, span).items())}
            self._remember(name, record)
        return {int(places[copy]): int(places[original]) for copy, original in record["rows"]}

    def ledger_path(self, recipe: Recipe) -> Path:
        return self._shelf.path(f"{digest(recipe)}.npz")

    def _ledger(self, recipe: Recipe, in_place: bool) -> Ledger:
        ledger = Ledger.load(self.ledger_path(recipe), self._states)
        if in_place or ("file" in ledger.about and self._file(ledger, recipe).holds(ledger.about["rows"])):
            return ledger
        return Ledger(self._states)

    def _file(self, ledger: Ledger, recipe: Recipe) -> PixelFile:
        rows = ledger.entries["row"][ledger.usable()]
        return PixelFile(self._shelf.folder / ledger.about["file"], recipe.shape, recipe.dtype, rows)

    def _update(self, ledger: Ledger, recipe: Recipe, in_place: bool) -> None:
        with contextlib.nullcontext() if in_place else self._appending(ledger, recipe) as output:
            for place, pixels in decode_unread(self._source, recipe, ledger):
                if output:
                    _append(output, ledger, place, pixels)
            if not len(ledger.usable()):
                Findings.of(ledger, self._source)  # This says why, before an empty file is kept.
        if in_place:
            ledger.about = {}  # Pictures were entered that the file of pixels lacks.
        ledger.save(self.ledger_path(recipe))
        self._remove_outdated(ledger.about.get("file"))

    def _remove_outdated(self, own: str | None) -> None:
        """Files of pixels that have been replaced, or half of whose pictures have left the source."""
        for path in self._shelf.folder.glob("*.pixels"):
            if path.name != own:
                ledger = Ledger.load(path.with_name(f"{path.name.rpartition('-')[0]}.npz"), self._states)
                if ledger.about.get("file") != path.name or 2 * len(ledger.usable()) <= ledger.about["rows"]:
                    with contextlib.suppress(OSError):  # Windows cannot while a run reads it.
                        path.unlink()

    @contextlib.contextmanager
    def _appending(self, ledger: Ledger, recipe: Recipe) -> Iterator[IO[bytes]]:
        """Rows keep their places, as runs may be reading them. Once most are unused, the rest go to a new file."""
        kept, size = ledger.usable(), np.empty(recipe.shape, recipe.dtype).nbytes
        old = self._file(ledger, recipe) if len(kept) else None
        if is_new := old is None or 2 * len(kept) < ledger.about["rows"]:
            ledger.about = {"file": self._shelf.path(f"{digest(recipe)}-{uuid.uuid4().hex[:8]}.pixels").name, "rows": 0}
        path, start = self._shelf.folder / ledger.about["file"], ledger.about["rows"] * size
        self._shelf.need_space((len(ledger.unread()) + is_new * len(kept)) * size)
        try:
            with named_errors(path), path.open("wb" if is_new else "r+b") as output:
                output.seek(start)  # A killed process may have left more.
                if old and is_new:
                    with contextlib.closing(old):
                        for row, place in enumerate(kept.tolist()):
                            _append(output, ledger, place, old.read(row))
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


def _append(output: IO[bytes], ledger: Ledger, place: int, pixels: np.ndarray) -> None:
    output.write(pixels.data)
    ledger.entries["row"][place] = ledger.about["rows"]
    ledger.about["rows"] += 1
