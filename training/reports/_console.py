"""Callbacks that keep a person informed: a line for each tick and score, and a progress bar."""

import json
import sys
import warnings
from typing import Any

from dnnlib._messages import inform
from stylegan.events import End, Event, Scores, Start, Step, Tick
from training.reports.ticks import status_line

_BAR = "{percentage:3.0f}%|{bar}| {n:.1f}/{total:g} {unit}, {remaining} left{postfix}"


def tell_lines(event: Event) -> None:
    if isinstance(event, Tick):
        inform(status_line(event.moments))
    elif isinstance(event, Scores):
        inform(json.dumps(event.record, default=str))


def is_watched() -> bool:
    """Whether there is a notebook or a terminal to draw a bar in."""
    return _is_notebook() or bool(sys.__stderr__ and sys.__stderr__.isatty())


def _is_notebook() -> bool:
    return "ipykernel" in sys.modules


class ProgressBar:
    """In a notebook it is a widget if ipywidgets is installed. It shows the newest score."""

    wants_steps = True

    def __init__(self, leave: bool) -> None:
        self._leave = leave

    def __call__(self, event: Event) -> None:
        match event:
            case Start():
                self._bar, self._minutes = self._open(event), event.minutes
            case Step():
                done = event.progress * self._minutes if self._minutes else min(event.kimg, self._bar.total)
                self._bar.update(done - self._bar.n)
            case Scores():
                self._bar.set_postfix(dict(event.values))
            case End():
                self._bar.close()

    def _open(self, start: Start) -> Any:
        with warnings.catch_warnings(action="ignore"):  # That there is no ipywidgets. The bar is then text.
            from tqdm.auto import tqdm

        return tqdm(
            total=start.minutes or start.total_kimg,
            initial=start.progress * start.minutes if start.minutes else min(start.kimg, start.total_kimg),
            unit="min" if start.minutes else "kimg",
            # A command's logger has taken over sys.stderr, and the bar is not for the log.
            file=sys.stdout if _is_notebook() else sys.__stderr__,
            bar_format=_BAR,
            dynamic_ncols=not _is_notebook(),
            leave=self._leave,
            miniters=0,
            smoothing=0.02,
        )
