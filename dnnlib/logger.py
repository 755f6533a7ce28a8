"""Copying what a program prints into a file."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from dnnlib._messages import encodable


class Logger:
    """Sends stdout and stderr to the real stdout and to a file, from construction until `close`.

    Args:
        file_name: The log file, or `None` to write only to stdout.
        file_mode: `"w"` to replace the file, or `"a"` to append to it.
        should_flush: Whether to flush after every write.
    """

    def __init__(
        self, file_name: str | os.PathLike[str] | None = None, file_mode: str = "w", should_flush: bool = True
    ) -> None:
        self.file = None if file_name is None else Path(file_name).open(file_mode, encoding="utf-8", errors="replace")  # noqa: SIM115
        self.should_flush, self._has_failed = should_flush, False
        self.stdout, self.stderr = sys.stdout, sys.stderr
        sys.stdout = sys.stderr = self

    def write(self, text: str | bytes) -> int:
        text = text.decode() if isinstance(text, bytes) else text
        with contextlib.suppress(OSError):  # It may be a file on a full disk, or a pipe that nobody reads any more.
            self.stdout.write(encodable(text, self.stdout))
        if self.file:
            with self._tolerating_write_errors():
                self.file.write(text)
        if self.should_flush:
            self.flush()
        return len(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            self.stdout.flush()
        if self.file:
            with self._tolerating_write_errors():
                self.file.flush()

    def isatty(self) -> bool:
        """Always false, so that progress bars and colours stay out of the file."""
        return False

    def close(self) -> None:
        """Restore stdout and stderr, and close the file."""
        if sys.stdout is self:
            sys.stdout = self.stdout
        if sys.stderr is self:
            sys.stderr = self.stderr
        if self.file:
            with self._tolerating_write_errors():
                self.file.close()
            self.file = None

    @contextlib.contextmanager
    def _tolerating_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._has_failed:
                with contextlib.suppress(OSError):
                    self.stdout.write(f"\nWarning: the log file will lack some lines: {error.strerror}.\n")
            self._has_failed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()
