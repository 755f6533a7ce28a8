"""Compiled kernels on disk.

An entry's name holds a hash of what it was made from and a hash of its own bytes, and it appears by a rename. So there
are no locks: processes that start together each build it, a killed process leaves no partial file, and damage is
noticed.
"""

import atexit
import contextlib
import functools
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from dnnlib.files import atomic_write, make_cache_dir_path
from dnnlib.notices import notify
from torch_utils.kernels.errors import BuildError


def fetch(name: str, recipe: object, suffix: str, build: Callable[[], bytes]) -> Path:
    """The file that `build` makes. The `repr` of `recipe` must cover everything that it depends on."""
    stem = f"{name}-{_digest(repr(recipe).encode())}"
    # What was built into a home that is now read-only, as in a container's image, can still be used.
    if entry := _find(Path(make_cache_dir_path("kernels")), stem, suffix) or _find(folder(), stem, suffix):
        return entry
    data = build()
    entry = folder() / f"{stem}-{_digest(data)}{suffix}"
    try:
        with atomic_write(entry) as file:
            file.write(data)
    except OSError as error:
        if not _is_intact(entry):  # Windows cannot replace the copy that another process has just made and opened.
            raise BuildError(
                f"Cannot write to {entry.parent}: {error.strerror}. Free some space, or set DNNLIB_CACHE_DIR."
            ) from error
    return entry


def folder() -> Path:
    """Where new entries go: `kernels` in the cache, or a private temporary folder if that cannot be written."""
    wanted = Path(make_cache_dir_path("kernels"))
    return wanted if _is_writable(wanted) else _substitute(wanted)


def prepare_pytorch_cache() -> None:
    """PyTorch compiles some CUDA kernels of its own, and warns if their folder's parents are missing or read-only."""
    base = os.environ.get("XDG_CACHE_HOME") or (os.environ.get("HOME") and Path(os.environ["HOME"], ".cache"))
    wanted = os.environ.get("PYTORCH_KERNEL_CACHE_PATH") or (base and Path(base, "torch", "kernels"))
    if not wanted or not _is_writable(Path(wanted)):
        with contextlib.suppress(BuildError):
            if _is_writable(ours := folder() / "pytorch"):
                os.environ["PYTORCH_KERNEL_CACHE_PATH"] = str(ours)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _find(place: Path, stem: str, suffix: str) -> Path | None:
    with contextlib.suppress(OSError):
        for entry in sorted(place.glob(f"{stem}-*{suffix}")):
            if _is_intact(entry):
                return entry
            with contextlib.suppress(OSError):
                entry.unlink()
    return None


def _is_intact(entry: Path) -> bool:
    try:
        return entry.stem.endswith(_digest(entry.read_bytes()))
    except OSError:
        return False


def _is_writable(place: Path) -> bool:
    try:
        place.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(place, os.W_OK | os.X_OK)


@functools.cache
def _substitute(wanted: Path) -> Path:
    try:
        place = _own_temporary_folder()
    except OSError as error:
        raise BuildError(
            f"Cannot keep compiled kernels in {wanted} or a temporary folder. Set DNNLIB_CACHE_DIR to a writable one."
        ) from error
    notify(f"Cannot write to {wanted}, so kernels are kept in {place}. DNNLIB_CACHE_DIR moves them.")
    return place


def _own_temporary_folder() -> Path:
    """Code is loaded from here, so a folder that another user made or can write to will not do."""
    if sys.platform != "win32":
        place = Path(tempfile.gettempdir(), f"stylegan-kernels-{os.getuid()}")
        with contextlib.suppress(OSError):
            place.mkdir(mode=0o700, exist_ok=True)
            status = place.lstat()
            if status.st_uid == os.getuid() and status.st_mode & 0o777 == 0o700 and not place.is_symlink():
                return place
    place = Path(tempfile.mkdtemp(prefix="stylegan-kernels-"))
    atexit.register(shutil.rmtree, place, ignore_errors=True)
    return place
