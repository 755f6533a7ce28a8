"""Lock files, which keep two processes from writing to the same place at once."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

from dnnlib.notices import notify, notify_once

_NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP


@contextlib.contextmanager
def exclusive(path: Path, waiting: str) -> Iterator[None]:
    """Hold the lock file `path`, and show the message `waiting` if another process has it.

    The operating system releases the lock if the process dies.
    """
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
    """Hold the lock file `path`, or raise `TimeoutError`. If the file system has no locks, warn and continue."""
    import filelock

    # A soft lock is only a file, so it would outlive a process that was killed.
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
