"""The location of the cache, which holds downloads, prepared datasets and compiled kernels."""

import os
import tempfile
from pathlib import Path

_cache_root: str | None = None


def set_cache_dir(path: str | os.PathLike[str] | None) -> None:
    """Use `path` as the cache root from now on; `None` restores the default."""
    global _cache_root
    _cache_root = None if path is None else os.fspath(path)


def make_cache_dir_path(*paths: str) -> str:
    """Return a path below the cache root, without creating anything.

    The root is the folder given to `set_cache_dir`, or else `$DNNLIB_CACHE_DIR`, or else `~/.cache/dnnlib`.
    """
    home = os.environ.get("HOME") or os.environ.get("USERPROFILE") or tempfile.gettempdir()
    root = _cache_root or os.environ.get("DNNLIB_CACHE_DIR") or Path(home, ".cache", "dnnlib")
    return str(Path(root, *paths))
