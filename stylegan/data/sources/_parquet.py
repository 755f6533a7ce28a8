"""Tables with a column of image files, as Hugging Face's `datasets` writes them: Parquet and Arrow."""

import contextlib
import functools
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from dnnlib.errors import InputError
from dnnlib.extras import require
from dnnlib.notices import some_of
from stylegan.data import codecs, labels, limits
from stylegan.data.cache import digest
from stylegan.data.errors import BadPicture, damaged_file
from stylegan.data.sources._address import Choice
from stylegan.data.sources._bundles import Bundles, choose_pictures, note_on_choice
from stylegan.data.sources._copies import Copies

SUFFIXES = (".parquet", ".arrow")

_PARQUET_SIGNATURE = b"PAR1"
_LABEL_COLUMNS = ("label", "labels", "class", "cls")
_BATCH_ROWS = 16
_BUFFER_BYTES = 2**20  # Without a buffer, pyarrow reads a whole row group at once, which may be the whole file.
_FILE, _PATH = b"F", b"P"  # The first byte of a record tells whether an image file follows, or only its path.


def is_table(start: bytes, name: str) -> bool:
    return start.startswith(_PARQUET_SIGNATURE) or (codecs.suffix_of(name) == ".arrow" and bool(start))


class Parquet(Bundles):
    """The images of Parquet or Arrow files. They are copied into the cache, since random access is slow."""

    def __init__(self, name: str, location: str, files: dict[str, Path], choice: Choice, dry_run: bool) -> None:
        require(f"Reading {location}", "pyarrow")
        self._tables = [_Table(path, location if len(files) == 1 else f"{location}/{f}") for f, path in files.items()]
        candidates = self._tables[0].picture_columns()
        self._column = choose_pictures(candidates, choice.pictures, location, "column")
        self._label_column = choice.labels
        self.notes = [] if choice.pictures else note_on_choice(self._column, candidates, location)
        self._copies, self._packs, self._where = Copies(dry_run), [], location
        for table in self._tables:
            choose_pictures(table.picture_columns(), self._column, table.where, "column")
            records = functools.partial(table.records, self._column)
            self._packs.append(self._copies.pack(table.path, digest(self._column), records))
        super().__init__(name, f"{location}{choice}", files, list(map(len, self._packs)), self._column)

    def open(self, index: int) -> IO[bytes]:
        file, row = self._layout.locate(index)
        record = self._packs[file][row]
        if record.startswith(_PATH):
            path = record[1:].decode()
            raise BadPicture(f"is not in the table, which only has its path, {path}. Give --data the images' folder")
        return io.BytesIO(record[1:])

    def labels(self, kept: np.ndarray) -> labels.Labels | None:
        if not (column := self._label_column or self._usual_label_column()):
            return super().labels(kept)
        names = self._tables[0].class_names(column)
        for table in self._tables:
            if column not in table.columns:
                raise InputError(f"{table.where} has no column {column!r}. It has {some_of(table.columns, 8)}.")
            if table.class_names(column) != names:
                raise InputError(
                    f"{table.where} has other classes than {self._tables[0].where}. Give one set at a time."
                )
        values = [value for table in self._tables for value in table.values(column)]
        values, where = [values[index] for index in kept], f"the column {column} of {self._where}"
        if names and all(isinstance(value, list) for value in values):
            raise InputError(f"In {where}, images have lists of classes. Give --labels a table with a column for each.")
        if unlabelled := [self.names[index] for index, v in zip(kept, values, strict=True) if v is None or v == -1]:
            raise InputError(f"In {where}, there is no label for {some_of(unlabelled)}. Give a split that has labels.")
        return labels.from_values(values, names, where)

    def _usual_label_column(self) -> str | None:
        table = self._tables[0]
        named = [column for column in table.columns if column.lower() in _LABEL_COLUMNS]
        found = named or [column for column in table.columns if table.class_names(column)]
        if len(found) > 1:
            raise InputError(
                f"{self._where} has more than one column of classes: {some_of(found, 8)}. Name one, as in "
                f"{self._where}#{self._column},{found[0]}."
            )
        return found[0] if found else None


class _Table:
    def __init__(self, path: Path, where: str) -> None:
        self.path, self.where = path, where
        with self._reader() as reader:
            self._schema = getattr(reader, "schema_arrow", None) or reader.schema
            described = json.loads((self._schema.metadata or {}).get(b"huggingface", "{}"))
        self.columns: list[str] = self._schema.names
        self._features: dict[str, Any] = described.get("info", {}).get("features") or {}

    def picture_columns(self) -> list[str]:
        if not (found := [field.name for field in self._schema if self._holds_pictures(field)]):
            raise InputError(
                f"{self.where} has no column of image files, only {some_of(self.columns, 8)}. If it lists paths or "
                "URLs, give --data a folder with the images themselves."
            )
        return found

    def class_names(self, column: str) -> list[str] | None:
        feature = self._feature(column)
        return feature.get("names") or feature.get("feature", {}).get("names")

    def values(self, column: str) -> Iterator[Any]:
        with self._reader() as reader:
            is_parquet = hasattr(reader, "iter_batches")
            for batch in (
                reader.iter_batches(_BATCH_ROWS, columns=[column], use_threads=False) if is_parquet else reader
            ):
                yield from (value.as_py() for value in batch.column(column))

    def records(self, column: str) -> Iterator[bytes]:
        from tqdm import tqdm

        unpacked = 0
        for value in tqdm(self.values(column), "Unpacking", unit="image", leave=False, disable=None, delay=0.5):
            data, path = (value["bytes"], value.get("path")) if isinstance(value, dict) else (value, None)
            limits.check_unpacked(unpacked := unpacked + len(data or b""), self.path)
            yield _PATH + path.encode() if path and not data else _FILE + (data or b"")

    def _feature(self, column: str) -> dict[str, Any]:
        feature = self._features.get(column)
        return feature if isinstance(feature, dict) else {}

    def _holds_pictures(self, field: Any) -> bool:
        from pyarrow import types

        kind = field.type
        if types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
            kind = kind.field("bytes").type
        is_binary = types.is_binary(kind) or types.is_large_binary(kind)
        # Not audio or video.
        return is_binary and self._feature(field.name).get("_type", "Image") in ("Image", "Value")

    @contextlib.contextmanager
    def _reader(self) -> Iterator[Any]:
        import pyarrow.ipc
        import pyarrow.parquet

        with self.path.open("rb") as file:
            is_parquet = file.read(4) == _PARQUET_SIGNATURE or self.path.suffix == ".parquet"
            file.seek(0)
            try:
                if is_parquet:
                    yield pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
                else:
                    yield pyarrow.ipc.open_stream(file)
            except (pyarrow.ArrowException, OSError, ValueError) as error:
                if isinstance(error, InputError) or getattr(error, "errno", None):
                    raise
                raise damaged_file(self.where, error) from error
