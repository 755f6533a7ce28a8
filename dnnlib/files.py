"""Where cached files live, and how files are written."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from dnnlib.notices import notify

_cache_root: str | None = None


def set_cache_dir(path: str | os.PathLike[str] | None) -> None:
    """Use `path` as the cache root from now on; `None` restores the default."""
    global _cache_root
    _cache_root = None if path is None else os.fspath(path)


def make_cache_dir_path(*paths: str) -> str:
    """A path below the cache root. Nothing is created."""
    home = os.environ.get("HOME") or os.environ.get("USERPROFILE") or tempfile.gettempdir()
    root = _cache_root or os.environ.get("DNNLIB_CACHE_DIR") or Path(home, ".cache", "dnnlib")
    return str(Path(root, *paths))


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str], durable: bool = False) -> Iterator[BinaryIO]:
    """Open a file that takes the name `path` only once it is complete and, if `durable`, safe from a power cut."""
    with staged(path) as partial, partial.open("wb") as file:
        yield file
        if durable:
            file.flush()
            os.fsync(file.fileno())


@contextlib.contextmanager
def staged(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A hidden name beside `path`. The file or folder made there moves to `path` if the block ends well."""
    target = Path(path)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with named_errors(target, in_place_of=partial):
            yield partial
            partial.replace(target)
    finally:
        _remove(partial)


def append_line(path: Path, line: str) -> None:
    append(path, f"{line}\n".encode(errors="backslashreplace"))


def append(path: Path, data: bytes) -> None:
    """Whole or not at all."""
    with named_errors(path), path.open("ab", buffering=0) as file:
        start = file.tell()
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(start)
            raise


def remove_leftovers(folder: Path) -> None:
    """Delete what killed processes were writing. Only for a folder that no other process is writing to."""
    for partial in folder.glob(".*.partial"):
        _remove(partial)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextlib.contextmanager
def named_errors(path: Path, in_place_of: Path | None = None) -> Iterator[None]:
    """A failed write, as on a full disk, does not say which file it was for. Inside this block it does."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, str(in_place_of)):
            error.filename = str(path)
        raise


@contextlib.contextmanager
def exclusive(path: Path, waiting: str) -> Iterator[None]:
    """Hold the lock file `path`, saying `waiting` if that takes a wait. The lock dies with its process."""
    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=1)
    except filelock.Timeout:
        notify(waiting)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
