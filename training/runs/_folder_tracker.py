"""Following a run's folder when it is renamed or deleted during training."""

import contextlib
import os
from pathlib import Path

import psutil

from stylegan.runs import Run


class FolderTracker:
    """Finds a run's folder again by keeping its log open, since the system knows where an open file is."""

    def __init__(self, run: Run) -> None:
        self._run = run
        files = run.settings_file, run.options_file, run.fingerprint_file, run.trackers_file
        self._description = {path.name: path.read_bytes() for path in files if path.exists()}
        self._open_log()

    def has_moved(self) -> bool:
        """Whether the folder was renamed. If so, the `Run` is updated in place to the new path."""
        if self._is_own(self._run.path):
            return False
        for file in psutil.Process().open_files():
            folder = Path(file.path).parent
            if file.fd == self._log.fileno() and self._is_own(folder):
                self._run._point_at(folder)
                return True
        return False

    def was_deleted(self) -> bool:
        """Whether the folder was deleted. If so, it is made again with the run's settings, ready for a checkpoint."""
        try:
            self._run.path.mkdir(parents=True)
        except FileExistsError:
            return False
        self.close()
        self._open_log()
        for name, contents in self._description.items():
            (self._run.path / name).write_bytes(contents)
        return True

    def close(self) -> None:
        self._log.close()

    def _open_log(self) -> None:
        self._log, self._identity = self._run.log_file.open("ab"), self._run.path.stat()

    def _is_own(self, folder: Path) -> bool:
        with contextlib.suppress(OSError):
            return os.path.samestat(folder.stat(), self._identity)
        return False
