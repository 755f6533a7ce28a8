"""Where cached files live, and how files are written."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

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
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the name `path` only once it is complete."""
    target = Path(path)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(target)
        raise
    finally:
        partial.unlink(missing_ok=True)
