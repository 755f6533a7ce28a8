"""Cached copies of files whose images cannot be read quickly in random order."""

import array
import shutil
import struct
import tempfile
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

from dnnlib.errors import InputError
from dnnlib.files import atomic_write
from stylegan.data.cache import Shelf, digest
from stylegan.data.sources.base import file_state

_NUMBER = struct.Struct("=Q")
_SPAN = struct.Struct("=QQ")


class Copies:
    """Makes and finds the copies. Each file is copied separately, so adding a file to a dataset copies only that one.

    A dry run uses the copies that the cache has, and makes the others in a temporary folder that lasts as long as this
    object.
    """

    def __init__(self, dry_run: bool) -> None:
        self._dry_run = dry_run
        self._temporary: Path | None = None

    def get(self, path: Path, name: str, write: Callable[[BinaryIO], object], is_whole: Callable[[Path], bool]) -> Path:
        """Return the copy of `path` that is called `name`. If it is missing or incomplete, `write` makes it."""
        shelf = Shelf(path.name, f"copies of {path}", file_state(path))
        copy = shelf.path(name)
        if copy.exists() and is_whole(copy):
            return copy
        if self._dry_run:
            if self._temporary is None:
                self._temporary = Path(tempfile.mkdtemp())
                weakref.finalize(self, shutil.rmtree, self._temporary, ignore_errors=True)
            with atomic_write(copy := self._temporary / digest(copy)) as file:
                write(file)
            return copy
        with shelf.writing():
            if not (copy.exists() and is_whole(copy)):  # Another process may have made it meanwhile.
                with atomic_write(copy, durable=True) as file:
                    write(file)
        return copy

    def pack(self, path: Path, name: str, records: Callable[[], Iterable[bytes]]) -> "Pack":
        return Pack(self.get(path, f"{name}.pack", lambda file: _write_pack(file, records()), _is_whole_pack))


class Pack:
    """A list of byte strings in a file. The file holds the strings, then their offsets, and then their number.

    The object keeps no file open and no index in memory, so there can be any number of packs, of any length.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            file.seek(-_SPAN.size, 2)
            self._table, self._count = _SPAN.unpack(file.read())

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> bytes:
        position = self._table + _NUMBER.size * range(self._count)[index]
        start, end = _SPAN.unpack(read_span(self._path, position, _SPAN.size))
        return read_span(self._path, start, end - start)


def read_span(path: Path, start: int, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(start)
            data = file.read(size)
    except FileNotFoundError as error:
        raise InputError(f"{path} was removed while in use. Start again.") from error
    if len(data) != size:
        raise InputError(f"{path} was cut short while in use. Start again.")
    return data


def _write_pack(file: BinaryIO, records: Iterable[bytes]) -> None:
    offsets = array.array("Q", [0])
    for record in records:
        file.write(record)
        offsets.append(offsets[-1] + len(record))
    file.write(offsets.tobytes() + _NUMBER.pack(len(offsets) - 1))


def _is_whole_pack(path: Path) -> bool:
    if (size := path.stat().st_size) < _SPAN.size:
        return False
    pack = Pack(path)
    return size == pack._table + _NUMBER.size * (len(pack) + 2)
