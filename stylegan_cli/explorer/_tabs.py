"""The state that the explorer keeps for each browser tab: its settings, its files and its background jobs."""

import copy
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from stylegan._protocol import Generator
from stylegan_cli.explorer._jobs import Job

Values = dict[str, Any]
"""Values of components, or updates for them, by their names in the layout."""

_KEPT_VERSIONS = 4  # Older versions of a view's files are kept, because the browser may still be fetching them.
_KEPT_CLOSED_TABS = 16  # A tab that is being reloaded is closed for a moment.


class ProjectionTask(NamedTuple):
    """A running or finished projection."""

    job: Job  # Its results are points of W.
    target: np.ndarray
    file_name: str
    model: str  # The label of the model that it was started with.

    def point_for(self, G: Generator) -> Tensor | None:
        """Return the latest w, or `None` if there is none yet or its shape does not fit `G`."""
        ws = self.job.latest
        return ws if ws is not None and ws.shape[1:] == (G.num_ws, G.w_dim) else None


class FilmTask(NamedTuple):
    """A film that is being rendered, or is finished."""

    job: Job  # Its last result has the contents of the film's files, by name.
    model: object  # The `key` of the model that renders it.
    caption: str


class Settings(NamedTuple):
    """The values of the controls, with the context that is needed to apply them to another model."""

    values: Values
    num_ws: int | None = None
    labels: tuple[str, ...] = ()  # The labels that were chosen recently, with any model. The newest is first.


class Pick(NamedTuple):
    """An image that the user has chosen as a keyframe of the film."""

    settings: Settings
    projected: Tensor | None


@dataclass
class BrowserTab:
    """The state of one browser tab."""

    folder: Path
    all_tabs: "BrowserTabs"
    settings: Settings = field(default_factory=lambda: Settings({}))
    # The panel that is open on each side of the page.
    panels: dict[str, str] = field(default_factory=lambda: {"tools": "Seeds", "displays": "Picture"})
    projection: ProjectionTask | None = None
    earlier_projection: ProjectionTask | None = None  # Restored if the next projection ends before its first step.
    shows_projection: bool = False
    upload: Path | None = None  # The last upload, which the page itself forgets on a reload.
    picks: list[Pick] = field(default_factory=list)
    film: FilmTask | None = None
    gallery: list[int] = field(default_factory=list)  # The seeds that the gallery shows.
    notice: str = ""  # A message that stays until the user changes something.
    sent: dict[str, object] = field(default_factory=dict)  # For each view, the `key` of what the page is now showing.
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
        """Create a folder for the next version of a view's files, and delete that view's oldest."""
        folders = self._files.setdefault(view, [])
        folders.append(Path(tempfile.mkdtemp(dir=self.folder)))
        if len(folders) > _KEPT_VERSIONS:
            shutil.rmtree(folders.pop(0), ignore_errors=True)
        return folders[-1]


class BrowserTabs:
    """All browser tabs, by the key that Gradio gives each page load. A reloaded tab sends its previous key."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._tabs = folder, dict[str, BrowserTab]()

    def get(self, key: str) -> BrowserTab:
        if key not in self._tabs:
            self._tabs[key] = BrowserTab(Path(tempfile.mkdtemp(dir=self._folder)), self)
        self._tabs[key].is_open = True
        return self._tabs[key]

    def load(self, key: str, earlier_key: str | None, is_reload: bool = False) -> BrowserTab:
        """Return the tab for a new page load, with a copy of the state that was stored under `earlier_key`.

        It is a copy because a duplicated browser tab sends the key of a tab that is still open.
        """
        tab = self.get(key)
        if earlier := self._tabs.get(earlier_key or ""):
            for name in ("settings", "panels", "shows_projection", "picks", "projection", "film", "upload"):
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

    def stop(self, tab: BrowserTab, job: Job) -> Job:
        """Stop a job for this tab, and return the job that the tab keeps. For other open tabs it continues to run."""
        if any(other is not tab and other.is_open and job in other.jobs for other in self._tabs.values()):
            (job := copy.copy(job)).is_running = False
        else:
            job.stop()
        return job

    def close(self) -> None:
        self._forget(list(self._tabs))
