"""Open files inside objects that are shared with other threads and sent to other processes."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any


class Reopening:
    """Calls `opener(*arguments)` on first use in each process, so that forked workers never share a file position."""

    def __init__(self, opener: Callable[..., Any], *arguments: Any) -> None:
        self._opener, self._arguments = opener, arguments
        self._lock = threading.RLock()
        self._process: int | None = None
        self._opened: Any = None

    @contextlib.contextmanager
    def held(self) -> Iterator[Any]:
        """Yield the opened object, and keep other threads from using it meanwhile."""
        with self._lock:
            if self._process != os.getpid():
                self._opened, self._process = self._opener(*self._arguments), os.getpid()
            yield self._opened

    def get(self) -> Any:
        """Return the opened object without locking it. Use this only if it is thread-safe."""
        with self.held() as opened:
            return opened

    def close(self) -> None:
        if self._process == os.getpid() and hasattr(self._opened, "close"):
            self._opened.close()
        self._process, self._opened = None, None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._opener, *self._arguments)
