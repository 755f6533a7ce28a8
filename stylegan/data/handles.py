"""Open files in objects that travel to other threads and processes."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any


class Reopening:
    """`opener(*arguments)`, called on first use in each process: forked loaders would share one file position."""

    def __init__(self, opener: Callable[..., Any], *arguments: Any) -> None:
        self._opener, self._arguments = opener, arguments
        self._lock = threading.RLock()
        self._process: int | None = None
        self._opened: Any = None

    @contextlib.contextmanager
    def held(self) -> Iterator[Any]:
        """The opened object, for this thread alone."""
        with self._lock:
            if self._process != os.getpid():
                self._opened, self._process = self._opener(*self._arguments), os.getpid()
            yield self._opened

    def get(self) -> Any:
        """The opened object, if threads can share it."""
        with self.held() as opened:
            return opened

    def close(self) -> None:
        if self._process == os.getpid() and hasattr(self._opened, "close"):
            self._opened.close()
        self._process, self._opened = None, None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._opener, *self._arguments)
