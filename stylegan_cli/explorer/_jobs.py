"""Work that runs in the background, such as a projection, and the messages that errors turn into."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

from dnnlib.errors import UserError
from stylegan_cli.common import memory_advice


def message_for(error: Exception) -> str:
    """Return the message for an error that the user can correct. Any other error is raised again."""
    if advice := memory_advice(error):
        return advice
    if not isinstance(error, UserError | OSError):
        raise error
    return str(error)


class _Stopped(Exception):
    pass


class Job:
    """Runs `work` on a thread, so that the page stays usable. `work` calls `report` after each of its steps."""

    def __init__(self, steps: int, work: Callable[[Callable[[Any], None]], None]) -> None:
        self.steps, self.done, self.is_running = steps, 0, True
        self.latest: Any = None
        self.error: str | None = None
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self._thread.start()

    def _run(self, work: Callable[[Callable[[Any], None]], None]) -> None:
        try:
            with contextlib.suppress(_Stopped):
                work(self._report)
        except Exception as error:
            # This text stays if `message_for` raises the error again, which prints its traceback.
            self.error = "It failed. The terminal that started the explorer shows why."
            self.error = message_for(error)
        finally:
            self.is_running = False

    def _report(self, result: Any) -> None:
        if not self.is_running:
            raise _Stopped
        self.latest, self.done = result, self.done + 1

    def stop(self, wait_sec: float = 0) -> None:
        """Stop the job at its next report. Its latest result is kept."""
        self.is_running = False
        self._thread.join(wait_sec)
