"""Reads LSUN's LMDB databases, in which every value is an image file."""

import io
import os
import re
import weakref
from pathlib import Path
from typing import IO, Any

from dnnlib.errors import InputError
from dnnlib.extras import require
from stylegan.data.handles import Reopening
from stylegan.data.sources.base import Source

# lmdb refuses to open a database twice in one process, or in a fork of a process that has it open.
_databases: "weakref.WeakValueDictionary[Path, _Database]" = weakref.WeakValueDictionary()


class _Database:
    def __init__(self, path: Path) -> None:
        require(f"Reading the database {path}", "lmdb")
        import lmdb

        try:
            self.environment = lmdb.open(os.fspath(path), readonly=True, lock=False, readahead=False)
        except lmdb.Error as error:
            raise InputError(f"Cannot open the database {error}. Copy or download it again.") from error


def _open(path: Path) -> Any:
    return _databases.get(path) or _databases.setdefault(path, _Database(path))


class Lsun(Source):
    def __init__(self, name: str, path: Path) -> None:
        self.name, self.location, self._path = name, str(path), path
        self._database = Reopening(_open, path.resolve())
        with self._database.get().environment.begin() as transaction:
            self.names = [key.decode("latin-1") for key in transaction.cursor().iternext(values=False)]
        # rosinality's prepare_data.py keeps each image at several sizes, under keys like 256-00042.
        if "length" in self.names and (sized := [key for key in self.names if re.fullmatch(r"\d+-\d+", key)]):
            largest = max(int(key.partition("-")[0]) for key in sized)
            self.names = [key for key in sized if key.startswith(f"{largest}-")]

    def open(self, index: int) -> IO[bytes]:
        with self._database.get().environment.begin() as transaction:
            return io.BytesIO(transaction.get(self.names[index].encode("latin-1")))

    def state(self) -> object:
        status = (self._path / "data.mdb").stat()
        return status.st_size, status.st_mtime_ns

    def close(self) -> None:
        self._database.close()
