"""The reasons to save between ticks: a checkpoint is due, or a signal asks the run to stop."""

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
    """The run has stopped because it was asked to."""

    exit_code = 128 + signal.SIGTERM


class Request(enum.IntEnum):
    """What should happen after a step, in order of urgency."""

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
    """Make a loader process ignore signals. It gets those of the whole group, and its death would end the run unsaved.

    Once the shared `is_dismissed.value` is set it obeys them again, since its parent cannot exit until it does.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in TERMINATING:
        signal.signal(number, lambda *_: os._exit(0) if is_dismissed.value else None)


class Requests:
    """Keeps track of whether a checkpoint is due after `minutes`, and of whether the run has been asked to stop."""

    def __init__(self, minutes: float) -> None:
        self._seconds, self._saved, self._stop = 60 * minutes, time.monotonic(), False

    def stop(self) -> None:
        self._stop = True

    def is_stopping(self) -> bool:
        """Whether this rank has been asked to stop."""
        return self._stop

    def saved(self) -> None:
        self._saved = time.monotonic()

    def poll(self) -> Request:
        """The most urgent request on any rank, so that all act after the same step."""
        is_due = time.monotonic() - self._saved >= self._seconds
        own = Request.STOP if self._stop else Request.SAVE if is_due else Request.NONE
        return Request(distributed.largest(own, "the end of a step"))
