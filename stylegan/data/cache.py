"""The cache of work done on datasets. It has a folder for each source."""

import contextlib
import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dnnlib.errors import InputError
from dnnlib.files import atomic_write, exclusive, make_cache_dir_path, remove_leftovers

_VERSION = 4  # Raise it when the same source and recipe would give other pixels or records.


def digest(value: object) -> str:
    """Return a short hash of the `repr` of `value`."""
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()[:16]


class Shelf:
    """The cache files that belong to one state of one source. When `state` changes, the files are outdated."""

    def __init__(self, name: str, location: str, state: object) -> None:
        self.name = name
        self.folder = Path(
            make_cache_dir_path("datasets", f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:40]}-{digest(location)}")
        )
        self._prefix = digest((_VERSION, state))

    def path(self, file_name: str) -> Path:
        """Return the path of a cache file, whether or not it exists."""
        return self.folder / f"{self._prefix}-{file_name}"

    def load(self, file_name: str) -> Any:
        """Return a saved JSON record, or `None` if it is absent or damaged."""
        with contextlib.suppress(OSError, ValueError):
            return json.loads(self.path(file_name).read_bytes())
        return None

    def save(self, file_name: str, record: Any) -> None:
        """Save a JSON record. Call this inside `writing`."""
        with atomic_write(self.path(file_name)) as file:
            file.write(json.dumps(record).encode())

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Lock the folder against other processes, and delete outdated files. Raises `Unwritable` if it cannot."""
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(
                    exclusive(self.folder / ".lock", f"Waiting for another process to read {self.name}")
                )
            except OSError as error:
                raise Unwritable(
                    f"Cannot write to {self.folder}: {error.strerror}. Set DNNLIB_CACHE_DIR to another folder."
                ) from error
            remove_leftovers(self.folder)
            for path in self._files_of_any_state():
                if not path.name.startswith(self._prefix):
                    with contextlib.suppress(OSError):
                        path.unlink()
            yield

    def _files_of_any_state(self) -> list[Path]:
        return list(self.folder.glob("[0-9a-f]*"))

    def need_space(self, size: int) -> None:
        """Raise `InputError` unless the disk has `size` bytes free."""
        if size > (free := shutil.disk_usage(self.folder).free):
            raise InputError(
                f"Preparing {self.name} takes {size / 2**30:,.1f} GiB, and {self.folder} has {free / 2**30:,.1f} free. "
                "Set DNNLIB_CACHE_DIR to a larger disk, or lower --resolution."
            )


class PerPictureShelf(Shelf):
    """Cache files that record the state of each image, and so stay valid when the source changes."""

    def __init__(self, name: str, location: str) -> None:
        super().__init__(name, location, None)
        self._prefix = f"v{_VERSION:03d}"

    def _files_of_any_state(self) -> list[Path]:
        return [*self.folder.glob("v[0-9]*"), *self.folder.glob("*.pixels")]


class Unwritable(InputError):
    """The cache folder cannot be written to."""
