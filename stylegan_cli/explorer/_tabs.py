"""What the explorer remembers for each tab of a browser: its settings, its files, and its work in the background."""

import contextlib
import copy
import shutil
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from dnnlib.errors import UserError
from stylegan._protocol import Generator
from stylegan_cli.common import memory_advice

Values = dict[str, Any]
"""Values of components, or updates for them, by their names in the layout."""

_KEPT_VERSIONS = 4  # Of each view's files. The browser may still be fetching one that has just been replaced.
_KEPT_CLOSED_TABS = 16  # A tab that is being reloaded is closed for a moment.


def message_for(error: Exception) -> str:
    """Raises the error again unless it is one that the user can put right."""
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
            self.error = "It failed. The terminal that started the explorer shows why."
            self.error = message_for(error)
        finally:
            self.is_running = False

    def _report(self, result: Any) -> None:
        if not self.is_running:
            raise _Stopped
        self.latest, self.done = result, self.done + 1

    def stop(self, wait_sec: float = 0) -> None:
        """The latest result stays."""
        self.is_running = False
        self._thread.join(wait_sec)


class Projection(NamedTuple):
    job: Job  # Its results are points of W.
    target: np.ndarray
    file_name: str
    model: str

    def point_for(self, G: Generator) -> Tensor | None:
        """`None` before the first step, and for a generator with another W."""
        ws = self.job.latest
        return ws if ws is not None and ws.shape[1:] == (G.num_ws, G.w_dim) else None


class Film(NamedTuple):
    job: Job  # Its last result is its files.
    model: object
    caption: str


class Choices(NamedTuple):
    """The controls' values, with what it takes to carry them over to another model."""

    values: Values
    num_ws: int | None = None
    labels: tuple[
        str, ...
    ] = ()  # The classes or attributes that were last chosen, with any model. The newest is first.


class Pick(NamedTuple):
    choices: Choices
    projected: Tensor | None


@dataclass
class Tab:
    folder: Path
    all_tabs: "Tabs"
    choices: Choices = field(default_factory=lambda: Choices({}))
    panels: dict[str, str] = field(default_factory=lambda: {"tools": "Seeds", "displays": "Picture"})  # The open ones.
    projection: Projection | None = None
    earlier_projection: Projection | None = None  # It returns if the one after it ends without any result.
    shows_projection: bool = False
    upload: Path | None = None  # The last one, which a reload takes out of the page.
    picks: list[Pick] = field(default_factory=list)
    film: Film | None = None
    gallery: list[int] = field(default_factory=list)  # The seeds that it shows.
    notice: str = ""  # A message that stays until the user changes something.
    sent: dict[str, object] = field(default_factory=dict)  # For each view, what the page's present content was made of.
    is_open: bool = True
    _files: dict[str, list[Path]] = field(default_factory=dict)

    @property
    def jobs(self) -> list[Job]:
        return [work.job for work in (self.projection, self.film) if work]

    def stop_projection(self) -> None:
        if self.projection:
            self.projection = self.projection._replace(job=self.all_tabs.stop(self, self.projection.job))

    def stop_film(self) -> None:
        if self.film:
            self.film = self.film._replace(job=self.all_tabs.stop(self, self.film.job))

    def new_folder(self, view: str) -> Path:
        """It takes the place of this view's oldest. Other views and other tabs keep their files."""
        folders = self._files.setdefault(view, [])
        folders.append(Path(tempfile.mkdtemp(dir=self.folder)))
        if len(folders) > _KEPT_VERSIONS:
            shutil.rmtree(folders.pop(0), ignore_errors=True)
        return folders[-1]


class Tabs:
    """By the key that Gradio gives each load of the page. A browser tab sends its last key when it reloads."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._tabs = folder, dict[str, Tab]()

    def get(self, key: str) -> Tab:
        if key not in self._tabs:
            self._tabs[key] = Tab(Path(tempfile.mkdtemp(dir=self._folder)), self)
        self._tabs[key].is_open = True
        return self._tabs[key]

    def load(self, key: str, earlier_key: str | None, is_reload: bool = False) -> Tab:
        """The state is copied, since a duplicated tab shows the key of one that is still open."""
        tab = self.get(key)
        if earlier := self._tabs.get(earlier_key or ""):
            for name in ("choices", "panels", "shows_projection", "picks", "projection", "film", "upload"):
                setattr(tab, name, copy.copy(getattr(earlier, name)))
            if is_reload:
                earlier.projection = earlier.film = None
        self._forget([key for key, other in self._tabs.items() if not other.is_open][:-_KEPT_CLOSED_TABS])
        return tab

    def leave(self, key: str) -> None:
        if key in self._tabs:
            self._tabs[key].is_open = False

    def _forget(self, keys: list[str]) -> None:
        for tab in [self._tabs.pop(key) for key in keys]:
            for job in set(tab.jobs) - {job for other in self._tabs.values() for job in other.jobs}:
                job.stop(wait_sec=5)
            shutil.rmtree(tab.folder, ignore_errors=True)

    def stop(self, tab: Tab, job: Job) -> Job:
        """Stop a job for this tab, and return what the tab keeps of it. It runs on for other open tabs that have it."""
        if any(other is not tab and other.is_open and job in other.jobs for other in self._tabs.values()):
            (job := copy.copy(job)).is_running = False
        else:
            job.stop()
        return job

    def close(self) -> None:
        self._forget(list(self._tabs))
