"""Where cached files live, and how files are written."""

import contextlib
import errno
import functools
import os
import platform
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from dnnlib.notices import notify, notify_once

_NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP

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
def staged(path: str | os.PathLike[str], empties_old: bool = False) -> Iterator[Path]:
    """A hidden name beside `path`. The file or folder made there moves to `path` if the block ends well.

    With `empties_old`, a file that has the name already goes the way of `discard`. That takes two steps, so it is only
    for folders that `remove_leftovers` looks after.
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
    """Delete what a killed process on this machine has left of the same file."""
    for partial in _partial_files(folder):
        if partial.name.startswith(prefix):
            import psutil

            if not psutil.pid_exists(int(partial.name.split("-")[1])):
                _remove(partial)


@functools.lru_cache(64)
def _partial_files(folder: Path) -> list[Path]:
    """A folder is listed only once, since a command may write a million files to it."""
    return list(folder.glob(".*-[0-9]*-*.partial"))


def _finish_replacing(old: Path) -> None:
    target = old.with_name(old.name.removeprefix(".").removesuffix(".replaced"))
    if target.exists():
        _remove(old)
    else:
        old.replace(target)


def discard(path: Path) -> None:
    """Delete a file so that its space is freed. Google Drive moves it to the Trash, where it would still count."""
    _remove(path.replace(path.with_name(f".{uuid.uuid4().hex}.partial")))  # No empty file ever has its name.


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
    for old in folder.glob(".*.replaced"):
        _finish_replacing(old)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        if not path.is_symlink() and path.stat().st_nlink <= 1:  # Another link to it keeps the contents.
            os.truncate(path, 0)
    with contextlib.suppress(OSError):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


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
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(path, timeout_sec=1))
        except TimeoutError:
            notify(waiting)
            stack.enter_context(locked(path))
        yield


@contextlib.contextmanager
def locked(path: Path, timeout_sec: float = -1) -> Iterator[None]:
    """Hold the lock file `path`, or raise `TimeoutError`. Where the file system has no locks, say so and go on."""
    import filelock

    lock = filelock.FileLock(path)
    if hasattr(lock, "fallback_to_soft"):  # A lock that is only a file would outlive a process that was killed.
        lock = filelock.FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(timeout=timeout_sec)
    except (NotImplementedError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
            raise
        notify_once(f"Note: files in {path.parent} cannot be locked. Let only one command at a time write there.")
    try:
        yield
    finally:
        lock.release()
