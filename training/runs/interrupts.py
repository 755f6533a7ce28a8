"""Reasons to save between ticks: the clock, and being told to stop."""

import contextlib
import enum
import os
import signal
import time
from collections.abc import Callable
from typing import Any

from dnnlib._signals import TERMINATING, handling
from dnnlib.errors import UserError
from torch_utils import distributed


class Interrupted(UserError):
    """The run was told to stop, and has."""

    exit_code = 128 + signal.SIGTERM


class Request(enum.IntEnum):
    NONE = 0
    SAVE = 1
    STOP = 2


def on_signals(react: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
    """Inside the block, the terminating signals and the first Ctrl-C only call `react`."""

    def handle(number: int, _frame: Any) -> None:
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        react()

    return handling((signal.SIGINT, *TERMINATING), handle)


def leave_signals_to_the_trainer(is_dismissed: Any, _worker: int) -> None:
    """For loader processes, which get the signals of the whole group, and whose death would end the run unsaved.

    Once the shared `is_dismissed.value` is set they obey again, since their parent cannot exit until they do.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in TERMINATING:
        signal.signal(number, lambda *_: os._exit(0) if is_dismissed.value else None)


class Requests:
    def __init__(self, minutes: float) -> None:
        self._seconds, self._saved, self._stop = 60 * minutes, time.monotonic(), False

    def stop(self) -> None:
        self._stop = True

    def is_stopping(self) -> bool:
        """On this rank."""
        return self._stop

    def saved(self) -> None:
        self._saved = time.monotonic()

    def poll(self) -> Request:
        """The most urgent on any rank, so that all act after the same step."""
        is_due = time.monotonic() - self._saved >= self._seconds
        own = Request.STOP if self._stop else Request.SAVE if is_due else Request.NONE
        return Request(distributed.largest(own, "the end of a step"))
