"""Sources that are trees of files: folders and zip archives."""

import abc
import collections
import contextlib
import errno
import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from dnnlib.errors import InputError
from stylegan.data import codecs, labels, limits
from stylegan.data.errors import DAMAGED_IN_ARCHIVE, BadPicture, damaged_file
from stylegan.data.handles import Reopening
from stylegan.data.sources.base import Source, file_state, hashed
from stylegan.runs import OPTIONS

_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_UNREACHABLE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EPERM)
_HEADER_BYTES = 2**16
_ENCRYPTED, _UTF8 = 0x1, 0x800


def is_hidden(name: str) -> bool:
    """Whether the path has a hidden part, including macOS's `__MACOSX` and Synology's `@eaDir` folders."""
    return any(part in ("__MACOSX", "@eaDir") or (part[:1] == "." and part != "..") for part in name.split("/"))


def run_folders(files: Iterable[str]) -> tuple[str, ...]:
    """Find the folders of training runs. A run inside its own dataset must not train on its sample grids."""
    return tuple(file.removesuffix(OPTIONS) for file in files if file.endswith(f"/{OPTIONS}"))


def tidy(name: str) -> str:
    """Normalise an archive member's path to forward slashes, without empty or `.` parts."""
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))


class Tree(Source):
    """Images at any depth, in the order of their paths. Labels come from `dataset.json`, or else from folders."""

    def __init__(self, name: str, location: str, files: Iterable[str]) -> None:
        self.name, self.location = name, location
        pictures: list[str] = []
        self.ignored: list[str] = []
        files = sorted(files)
        # Landmarks, depths and embeddings are often kept as arrays beside the images that they describe.
        arrays = {file[:-4] for file in files if file.endswith(".npy")}
        described = {
            f"{stem}.npy"
            for file in files
            if (stem := file.rpartition(".")[0]) in arrays and not file.endswith(".npy") and codecs.is_picture(file)
        }
        runs = run_folders(files)
        for file in files:
            is_wanted = file not in described and not file.startswith(runs) and self._is_picture(file)
            (pictures if is_wanted else self.ignored).append(file)
        self.names = pictures

    @abc.abstractmethod
    def open_file(self, name: str) -> IO[bytes]:
        """Open any file in the tree, given its relative path."""

    def open(self, index: int) -> IO[bytes]:
        return self.open_file(self.names[index])

    def labels(self, kept: np.ndarray) -> labels.Labels | None:
        names = [self.names[index] for index in kept]
        if not (file := self.json_file(names)):
            return labels.from_folders(names, self.location, self.label_rules)
        folder, where = file.removesuffix(labels.FILE_NAME), f"{self.location}/{file}"
        try:
            with self.open_file(file) as stream:
                return labels.from_json(stream.read(), names, where, folder, self.label_rules)
        except (BadPicture, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"Cannot read {where}: {error}. Restore it.") from error

    def json_file(self, names: Sequence[str]) -> str | None:
        """Return the topmost `dataset.json` that lies above all these images, if there is one."""
        files = [file for file in self.ignored if file.rpartition("/")[2] == labels.FILE_NAME and not is_hidden(file)]
        common = labels.common_folder(names)
        return min((f for f in files if common.startswith(f.removesuffix(labels.FILE_NAME))), key=len, default=None)

    def _is_picture(self, file: str) -> bool:
        known = False if is_hidden(file) else codecs.is_picture(file)
        if known is None:
            with contextlib.suppress(BadPicture, OSError, zipfile.BadZipFile, zlib.error), self.open_file(file) as data:
                known = codecs.starts_like_a_picture(data.read(16))
        return bool(known)


class Folder(Tree):
    """The images in a folder and its subfolders."""

    root: Path

    def __init__(self, name: str, root: Path) -> None:
        self.root = root
        files, self.unfollowed = _walk(root)
        super().__init__(name, str(root), files)

    def open_file(self, name: str) -> IO[bytes]:
        path = os.path.join(self.root, name)  # noqa: PTH118 - Path would intern every name.
        try:
            return open(path, "rb")  # noqa: PTH123
        except OSError as error:
            # A disk error may be temporary, so the image must not be recorded as damaged.
            if error.errno not in _UNREACHABLE:
                raise
            raise BadPicture(f"cannot be opened ({error.strerror})") from error

    def open(self, index: int) -> IO[bytes]:
        file = super().open(index)
        try:
            limits.check_file(os.fstat(file.fileno()).st_size, self.describe(index))
        except InputError:
            file.close()
            raise
        return file

    def state(self) -> str:
        return hashlib.sha256(self.picture_states().data).hexdigest()

    def picture_states(self) -> np.ndarray:
        root = f"{self.root}{os.sep}"

        def describe(name: str) -> str:
            try:
                return f"{name} {file_state(root + name)}"
            except OSError:
                return name

        return hashed(map(describe, self.names))

    def export_order(self) -> Sequence[int]:
        """Sort the paths part by part, as NVIDIA's dataset tool does. Its loader sorts them as whole strings."""
        return sorted(range(len(self.names)), key=lambda index: self.names[index].replace("/", "\0"))


def _walk(root: Path) -> tuple[list[str], list[str]]:
    """Return the files below `root`, and the links to folders that were not followed.

    Each folder is read once, by the path with the fewest links, so its images keep their own names and classes. A
    link to a parent of itself or of `root` would bring in all the neighbouring folders, and is not followed.
    """
    files: list[str] = []
    unfollowed: list[str] = []
    top = root.resolve()
    seen = {*top.parents, *(parent.resolve() for parent in root.parents)} - {top}
    waiting = collections.deque([("", top)])
    while waiting:
        prefix, folder = waiting.popleft()
        if folder in seen:
            unfollowed.append(prefix.removesuffix("/"))
            continue
        seen.add(folder)
        file_names, folder_names = _list(folder)
        files += (prefix + name for name in file_names)
        for name in sorted(folder_names):
            target = (folder / name).resolve()
            if target == folder / name:
                waiting.appendleft((f"{prefix}{name}/", target))
            elif target in folder.parents:
                unfollowed.append(prefix + name)
            else:
                waiting.append((f"{prefix}{name}/", target))
    return files, sorted(unfollowed)


def _list(folder: Path) -> tuple[list[str], list[str]]:
    """Return the names of the files and of the folders.

    A broken link counts as a file, so that it gets a warning. Pipes are left out, since reading one would hang.
    """
    files, folders = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if (entry.is_symlink() and not Path(entry.path).exists()) or entry.is_file():
                    files.append(entry.name)
                elif entry.is_dir() and not is_hidden(entry.name) and entry.name != "lost+found":
                    folders.append(entry.name)
    except PermissionError as error:
        raise InputError(
            f"Cannot read {error.filename}: {error.strerror}. Check its permissions, or move it."
        ) from error
    return files, folders


class Zip(Tree):
    """The images in a zip archive. If the zip is a cached copy of another archive, `origin` is that archive."""

    def __init__(self, name: str, location: str, path: Path, origin: Path | None = None) -> None:
        self._path, self._origin, self._archive = path, origin or path, Reopening(zipfile.ZipFile, path)
        try:
            members = [member for member in self._archive.get().infolist() if member.filename[-1:] not in "/\\"]
        except (zipfile.BadZipFile, NotImplementedError, EOFError, ValueError) as error:
            raise damaged_file(location, error) from error
        limits.check_unpacked(sum(member.file_size for member in members), self._origin)
        self._stored_as: dict[str, str] = {}
        files = []
        for member in members:
            if member.flag_bits & _ENCRYPTED or member.compress_type not in _ZIP_METHODS:
                raise InputError(f"{location} has a password or a rare compression. Unpack it and give the folder.")
            files.append(file := tidy(_true_name(member)))
            if file != member.filename:
                self._stored_as[file] = member.filename
        # An archive that was added to may hold a name twice. The later member is used, as when it is unpacked.
        super().__init__(name, location, set(files))

    def open_file(self, name: str) -> IO[bytes]:
        return self._member(name, whole=False)

    def read(self, index: int) -> IO[bytes]:
        return self._member(self.names[index], whole=True)

    def state(self) -> object:
        return file_state(self._origin)

    def picture_states(self) -> np.ndarray:
        with self._archive.held() as archive:
            members = (archive.getinfo(self._stored_as.get(name, name)) for name in self.names)
            return hashed(f"{member.filename} {member.file_size} {member.CRC}" for member in members)

    def close(self) -> None:
        self._archive.close()

    def _member(self, name: str, whole: bool) -> IO[bytes]:
        """Read a member under a lock: in some releases of Python, opening one member races with reading another."""
        with self._archive.held() as archive:
            member = archive.getinfo(self._stored_as.get(name, name))
            try:
                with archive.open(member) as file:
                    data = file.read(_HEADER_BYTES)
                    has_header = codecs.starts_like_a_picture(data, ["PNG"]) and b"IDAT" in data
                    is_other = codecs.is_picture(name) is None and not codecs.starts_like_a_picture(data)
                    if whole or not (has_header or is_other):
                        limits.check_file(member.file_size, f"{self.location}/{name}")
                        data += file.read(member.file_size)  # Reading to the end verifies the member's checksum.
            except (zipfile.BadZipFile, zlib.error, EOFError) as error:
                raise BadPicture(f"{DAMAGED_IN_ARCHIVE} ({error})") from error
        return io.BytesIO(data)


def _true_name(member: zipfile.ZipInfo) -> str:
    """Return the member's name, which macOS's Finder writes in UTF-8 without setting the flag for it."""
    if not member.flag_bits & _UTF8 and not member.filename.isascii():
        with contextlib.suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename
