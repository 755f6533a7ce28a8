"""What every command does about its surroundings: signals that stop it, and a console that lacks some letters."""

import contextlib
import io
import sys
from collections.abc import Iterator

from dnnlib._signals import exiting_on_signals


@contextlib.contextmanager
def running_as_command() -> Iterator[None]:
    """Inside the block, letters that the console cannot encode are escaped, and a stop removes half-written files."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with exiting_on_signals():
        yield
