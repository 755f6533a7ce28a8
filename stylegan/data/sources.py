"""Folders and zip archives behind one interface."""

import os
import zipfile
import zlib
from pathlib import Path
from typing import Any, Protocol

from dnnlib.errors import InputError


class Source(Protocol):
    def names(self) -> list[str]:
        """All files, as relative paths with forward slashes."""

    def read(self, name: str) -> bytes: ...

    def close(self) -> None: ...


def open_source(path: Path) -> Source:
    if path.is_dir():
        return Folder(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder or a .zip of images.")
    if path.suffix.lower() != ".zip":
        raise InputError(f"{path} is neither a folder nor a .zip. Give a folder or a .zip of images.")
    return Archive(path)


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def names(self) -> list[str]:
        def refuse(error: OSError) -> None:
            raise InputError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.") from error

        found, visited = [], set()
        for folder, subfolders, files in os.walk(self.root, onerror=refuse, followlinks=True):
            visited.add(Path(folder).resolve())
            subfolders[:] = sorted(name for name in subfolders if Path(folder, name).resolve() not in visited)
            prefix = Path(folder).relative_to(self.root)
            found += [(prefix / name).as_posix() for name in files]
        return found

    def read(self, name: str) -> bytes:
        try:
            return (self.root / name).read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {self.root / name}: {error.strerror}. Restore or remove it.") from error

    def close(self) -> None:
        pass


class Archive:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._open: dict[int, zipfile.ZipFile] = {}  # By process: forked loaders would share one file position.

    def names(self) -> list[str]:
        return [name for name in self._zip().namelist() if not name.endswith("/")]

    def read(self, name: str) -> bytes:
        try:
            return self._zip().read(name)
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
            raise InputError(
                f"Cannot read {name} in {self.path}: {error}. Unpack the archive and use the folder."
            ) from error

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": {}}

    def _zip(self) -> zipfile.ZipFile:
        if os.getpid() not in self._open:
            try:
                self._open[os.getpid()] = zipfile.ZipFile(self.path)
            except (zipfile.BadZipFile, OSError) as error:
                raise InputError(f"Cannot open {self.path}: {error}. Copy or download it again.") from error
        return self._open[os.getpid()]
