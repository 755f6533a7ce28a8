"""The signals that ask a process to stop, and ways to stop in good order."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

TERMINATING = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name))
"""From `kill` or a job scheduler, from a terminal that closes, and from Ctrl-Break on Windows."""


class Terminated(SystemExit):
    """A terminating signal has arrived. Like `KeyboardInterrupt`, it passes through `except Exception`."""


@contextlib.contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Use `handler` for these signals inside the block. Under `nohup`, SIGHUP stays ignored."""
    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if not is_nohup(number):
                    undo.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield


def is_nohup(number: int) -> bool:
    return number == getattr(signal, "SIGHUP", None) and signal.getsignal(number) == signal.SIG_IGN


def exiting_on_signals() -> contextlib.AbstractContextManager[None]:
    """Inside the block, a terminating signal raises `Terminated`, so that `finally` blocks get to clean up."""

    def terminate(number: int, _frame: Any) -> None:
        raise Terminated(128 + number)

    return handling(TERMINATING, terminate)
