"""The signals that ask a process to stop, and handlers that let it clean up first."""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

TERMINATING = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name))
"""The signals that come from `kill` or a job scheduler, from a terminal that closes, and from Ctrl-Break on Windows."""

_REPEAT_SECONDS = 0.1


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


@contextlib.contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Inside the block, a terminating signal raises `Terminated`, so that `finally` blocks get to clean up.

    Further signals do not interrupt the clean-up: a terminal that closes sends SIGHUP twice, and people repeat Ctrl-C.

    Python discards an exception that is raised inside a finalizer, such as that of a file which was left open. A job
    scheduler sends its signal only once, so a terminating signal is repeated until the block has ended. Ctrl-C is not
    repeated, because debuggers and servers catch it on purpose.
    """
    has_stopped = False
    has_ended = threading.Event()
    repeater: threading.Thread | None = None

    def repeat(number: signal.Signals) -> None:
        while not has_ended.wait(_REPEAT_SECONDS):
            _thread.interrupt_main(number)

    def stop(number: int, _frame: Any) -> None:
        nonlocal has_stopped, repeater
        if number != signal.SIGINT and repeater is None:
            repeater = threading.Thread(target=repeat, args=[number], daemon=True)
            repeater.start()
        # A clean-up is under way. If none is, some code swallowed the first exception, so another is raised.
        if has_stopped and sys.exception() is not None:
            return
        has_stopped = True
        raise KeyboardInterrupt if number == signal.SIGINT else Terminated(128 + number)

    # A shell starts its background jobs with SIGINT ignored, and a host program may have a handler of its own.
    takes_ctrl_c = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    with handling([*TERMINATING, signal.SIGINT] if takes_ctrl_c else TERMINATING, stop):
        try:
            yield
        except (ValueError, RuntimeError) as error:  # Archives and locks raise these when stopped in mid-operation.
            if cause := _interruption_behind(error):
                raise cause from None
            raise
        finally:
            has_ended.set()
            if repeater and repeater.is_alive():
                repeater.join()


def _interruption_behind(error: BaseException | None) -> BaseException | None:
    """Find the `Terminated` or `KeyboardInterrupt` in the chain of exceptions that led to `error`."""
    while error is not None and not isinstance(error, Terminated | KeyboardInterrupt):
        error = error.__context__
    return error
