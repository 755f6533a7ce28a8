"""The caller's own callbacks, and what they ask of the run."""

import contextlib
import enum
import multiprocessing
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from stylegan.events import Callback, Event, Step, StopTraining


class Verdict(enum.IntEnum):
    """What the callbacks want the run to do."""

    CONTINUE = 0
    FINISH = 1  # With a last snapshot, as if the run had reached its length.
    STOP = 2  # At once, with a checkpoint.


class Listener(Protocol):
    """Receives a run's events on behalf of the callbacks, which may be in another process."""

    @property
    def wants_steps(self) -> bool: ...
    def __call__(self, event: Event) -> Verdict: ...


class Callbacks:
    """Passes each event to the caller's callbacks.

    One that raises is not called again. The run then saves and stops, and `reraising` passes the error on.
    """

    def __init__(self, callbacks: Iterable[Callback] = ()) -> None:
        self._callbacks, self._verdict = list(callbacks), Verdict.CONTINUE
        self._error: Exception | None = None
        self.wants_steps = any(map(wants_steps, self._callbacks))

    def __call__(self, event: Event) -> Verdict:
        for callback in list(self._callbacks):
            try:
                if wants_steps(callback) or not isinstance(event, Step):
                    callback(event)
            except StopTraining:
                self._verdict = max(self._verdict, Verdict.FINISH)
            except Exception as error:
                error.add_note(f"A callback raised this. The run was stopped, and can be resumed from {event.run}.")
                self._callbacks.remove(callback)
                self._error, self._verdict = self._error or error, Verdict.STOP
        return self._verdict

    @contextlib.contextmanager
    def reraising(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            if self._error is None:
                raise
        if self._error:
            raise self._error

    @contextlib.contextmanager
    def for_another_process(self) -> Iterator[Listener]:
        """A stand-in that can be sent to rank 0. The callbacks stay here, where their side effects are wanted."""
        ours, theirs = multiprocessing.Pipe()
        server = threading.Thread(target=self._serve, args=(ours,), daemon=True)
        server.start()
        try:
            yield _Remote(theirs, self.wants_steps)
        finally:
            theirs.close()
            server.join()

    def _serve(self, connection: Any) -> None:
        with connection, contextlib.suppress(EOFError, OSError):
            while True:
                connection.send(self(connection.recv()))


@dataclass(frozen=True)
class _Remote:
    connection: Any
    wants_steps: bool

    def __call__(self, event: Event) -> Verdict:
        self.connection.send(event)
        return self.connection.recv()


def wants_steps(callback: Callback) -> bool:
    return getattr(callback, "wants_steps", False) is True
