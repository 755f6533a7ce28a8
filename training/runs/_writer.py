"""Writing to a run's folder, whose disk may fill up, and which the user may rename or delete at any time."""

import contextlib
import errno
from collections.abc import Callable, Iterable
from pathlib import Path

from dnnlib._messages import inform, routed, routing
from dnnlib.files import discard, remove_leftovers, staged
from dnnlib.notices import notify
from stylegan.runs import Run
from training.runs._folder_tracker import FolderTracker

_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class FolderWriter:
    """A failed write earns a warning. The disk may have room by the next time, and stopping now would lose work."""

    def __init__(self, run: Run) -> None:
        self.unwritten: dict[str, str] = {}  # What failed the last time that it was written, and why.
        self.has_lost_folder = False
        self._run, self._tracker, self._undo = run, FolderTracker(run), contextlib.ExitStack()
        self._undo.callback(self._tracker.close)

    def write(self, what: str, write: Callable[[], object]) -> bool:
        """Call `write` and return whether it worked. It must look up its path, since it is retried after a move."""
        try:
            self._follow_folder()
            try:
                write()
            except OSError:
                if not self._follow_folder():
                    raise
                write()
        except OSError as error:
            self.unwritten[what] = reason = error.strerror or str(error)
            advice = "; free some space" if error.errno in _NO_ROOM else ", and will try again"
            notify(f"Warning: cannot write {what} to {self._run}: {reason}. Training goes on{advice}.")
            return False
        self.unwritten.pop(what, None)
        return True

    def replace(self, name: str, write: Callable[[Path], object], what: str | None = None) -> bool:
        """`write` makes the file at the path that it is given. An older one of this name is then discarded."""

        def replace() -> None:
            with staged(self._run.path / name, empties_old=True) as partial:
                write(partial)

        return self.write(what or name, replace)

    def delete(self, paths: Iterable[Path]) -> None:
        for path in paths:
            try:
                discard(path)
            except OSError as error:
                notify(f"Warning: cannot delete {path}: {error.strerror}.")

    def close(self) -> None:
        self._undo.close()

    def _follow_folder(self) -> bool:
        """Adjust to a folder that has been renamed or deleted, and return whether it was."""
        if self._tracker.has_moved():
            remove_leftovers(self._run.path)
            if routing().log_file:
                self._undo.enter_context(routed(log_file=self._run.log_file))
            inform(f"Note: the run's folder is now {self._run}.")
        elif self._tracker.was_deleted():
            self.has_lost_folder = True
            notify(f"Warning: {self._run} was deleted, or moved to another disk. The run saves there again and stops.")
        else:
            return False
        return True
