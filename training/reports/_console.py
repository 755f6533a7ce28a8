"""What a run shows on the console: a line for each tick and score, and a progress bar.

Details that a person does not need while waiting go to the run's log, and reach the console only with `--verbose`.
"""

import contextlib
import json
import sys
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from dnnlib._messages import inform, routing
from dnnlib.durations import format_time_brief
from dnnlib.files import append_line
from stylegan.events import End, Event, Scores, Start, Step, Tick
from training.reports._callbacks import Callbacks, Listener
from training.reports.ticks import status_line

_BAR = "{percentage:3.0f}%|{bar}| {n:.1f}/{total:g} {unit}{desc}{postfix}"


@dataclass(frozen=True)
class StepWithForecast(Step):
    """A step, with the run's estimate of the time that is left. That is `None` until it has been measured."""

    seconds_left: float | None = field(default=None, repr=False, compare=False)


def tell_detail(text: str, verbose: bool) -> None:
    """Write `text` to the run's log. A command also prints it if `verbose`, and the library logs it as usual."""
    if verbose or not routing().prints:
        inform(text)
    elif log_file := routing().log_file:
        with contextlib.suppress(OSError):  # A full disk is reported when something that matters cannot be written.
            append_line(log_file, text)


def tell_ticks_and_scores(event: Event) -> None:
    """A callback that reports each tick and each score in one line. Scripts parse these, so they keep their formats."""
    if isinstance(event, Tick):
        inform(status_line(event.moments))
    elif isinstance(event, Scores):
        inform(json.dumps(event.record, default=str))


def can_show_bar() -> bool:
    """Whether there is a notebook or a terminal to draw a progress bar in."""
    return _is_notebook() or bool(sys.__stderr__ and sys.__stderr__.isatty())


def _is_notebook() -> bool:
    return "ipykernel" in sys.modules


class CommandCallbacks(Callbacks):
    """The callbacks of a run that was started as a command: a progress bar, if there is somewhere to draw it."""

    def __init__(self) -> None:
        super().__init__([ProgressBar(leave=False)] if can_show_bar() else [])

    @contextlib.contextmanager
    def for_another_process(self) -> Iterator[Listener]:
        """On a terminal, rank 0 draws the bar itself, since it has to clear the bar for each line that it prints."""
        with super().for_another_process() if _is_notebook() else contextlib.nullcontext(self) as listener:
            yield listener


class ProgressBar:
    """A callback that shows the progress, the time left and the newest score. In a notebook it can be a widget."""

    wants_steps = True

    def __init__(self, leave: bool) -> None:
        self._leave = leave

    def __call__(self, event: Event) -> None:
        match event:
            case Start():
                self._bar, self._minutes = self._open(event), event.minutes
            case StepWithForecast():
                left = "" if event.seconds_left is None else f", {format_time_brief(event.seconds_left)} left"
                self._bar.set_description_str(left, refresh=False)
                done = event.progress * self._minutes if self._minutes else min(event.kimg, self._bar.total)
                self._bar.update(done - self._bar.n)
            case Scores():
                self._bar.set_postfix(dict(event.values))
            case End():
                self._bar.close()

    def _open(self, start: Start) -> Any:
        with warnings.catch_warnings(action="ignore"):  # tqdm warns if there is no ipywidgets, and then draws text.
            from tqdm.auto import tqdm

        # The default lock is a semaphore, which a rank that fails would leave behind with a warning.
        bar_class: Any = type("Bar", (tqdm,), {})
        bar_class.set_lock(threading.RLock())
        return bar_class(
            total=start.minutes or start.total_kimg,
            initial=start.progress * start.minutes if start.minutes else min(start.kimg, start.total_kimg),
            unit="min" if start.minutes else "kimg",
            # A command copies sys.stderr into the log, where the bar does not belong.
            file=sys.stdout if _is_notebook() else sys.__stderr__,
            bar_format=_BAR,
            dynamic_ncols=not _is_notebook(),
            leave=self._leave,
            miniters=0,
        )
