"""Writes files so that they appear whole or not at all. It also offers the cache's location and lock files."""

import contextlib
import functools
import os
import platform
import shutil
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from dnnlib._cache_root import make_cache_dir_path, set_cache_dir
from dnnlib._locks import exclusive, locked

__all__ = [
    "append",
    "append_line",
    "atomic_write",
    "discard",
    "exclusive",
    "locked",
    "make_cache_dir_path",
    "named_errors",
    "remove_leftovers",
    "set_cache_dir",
    "staged",
]


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str], durable: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary file for binary writing, and rename it to `path` when the block succeeds.

    With `durable`, the contents are flushed to the disk first, so that they survive a power cut.
    """
    with staged(path) as partial, partial.open("wb") as file:
        yield file
        if durable:
            file.flush()
            os.fsync(file.fileno())


@contextlib.contextmanager
def staged(path: str | os.PathLike[str], empties_old: bool = False) -> Iterator[Path]:
    """Yield a hidden path beside `path`. The file or folder made there is renamed to `path` when the block succeeds.

    With `empties_old`, an existing file at `path` is truncated before it is deleted, as in `discard`. The replacement
    then takes two renames, so use it only in folders that `remove_leftovers` repairs after a crash.
    """
    target = Path(path)
    prefix = f".{zlib.crc32(os.fsencode(platform.node() + target.name)):08x}-"
    _remove_abandoned(target.parent, prefix)
    partial = target.with_name(f"{prefix}{os.getpid()}-{uuid.uuid4().hex[:16]}.partial")
    try:
        with named_errors(target, in_place_of=partial):
            yield partial
            if empties_old and target.exists():
                old = target.replace(target.with_name(f".{target.name}.replaced"))
                try:
                    partial.replace(target)
                finally:
                    _finish_replacing(old)
            else:
                partial.replace(target)
    finally:
        _remove(partial)


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """Delete the temporary files that killed processes on this machine left while writing the same file."""
    for partial in _partial_files(folder):
        if partial.name.startswith(prefix):
            import psutil

            if not psutil.pid_exists(int(partial.name.split("-")[1])):
                _remove(partial)


@functools.lru_cache(64)
def _partial_files(folder: Path) -> list[Path]:
    """List the temporary files in `folder`. This is cached, since a command may write a million files there."""
    return list(folder.glob(".*-[0-9]*-*.partial"))


def _finish_replacing(old: Path) -> None:
    """Delete the `old` file that `staged` moved aside, or put it back if the new one never arrived."""
    target = old.with_name(old.name.removeprefix(".").removesuffix(".replaced"))
    if target.exists():
        _remove(old)
    else:
        old.replace(target)


def discard(path: Path) -> None:
    """Truncate and delete a file. Google Drive moves deleted files to the Trash, where they would still take space."""
    # It is renamed first, so that a crash cannot leave an empty file under the real name.
    _remove(path.replace(path.with_name(f".{uuid.uuid4().hex}.partial")))


def append_line(path: Path, line: str) -> None:
    """Append a line of text to a file, completely or not at all."""
    append(path, f"{line}\n".encode(errors="backslashreplace"))


def append(path: Path, data: bytes) -> None:
    """Append `data` to a file, completely or not at all."""
    with named_errors(path), path.open("ab", buffering=0) as file:
        start = file.tell()
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(start)
            raise


def remove_leftovers(folder: Path) -> None:
    """Delete the temporary files of killed processes. No other process may be writing to `folder`."""
    for partial in folder.glob(".*.partial"):
        _remove(partial)
    for old in folder.glob(".*.replaced"):
        _finish_replacing(old)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        if not path.is_symlink() and path.stat().st_nlink <= 1:  # Truncating would empty its other hard links too.
            os.truncate(path, 0)
    with contextlib.suppress(OSError):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


@contextlib.contextmanager
def named_errors(path: Path, in_place_of: Path | None = None) -> Iterator[None]:
    """Add `path` to an `OSError` that names no file, as on a full disk, or that names `in_place_of`."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, str(in_place_of)):
            error.filename = str(path)
        raise
