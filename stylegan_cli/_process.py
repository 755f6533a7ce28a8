"""How every command handles signals, and characters that the console cannot encode."""

import contextlib
import io
import sys
from collections.abc import Iterator

from dnnlib._signals import exiting_on_signals


@contextlib.contextmanager
def running_as_command() -> Iterator[None]:
    """Inside the block, unprintable characters are escaped, and a stop removes half-written files."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with exiting_on_signals():
        yield
