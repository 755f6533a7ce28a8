"""Files under paths: folders and zip archives."""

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
from stylegan.data.errors import DAMAGED_IN_ARCHIVE, BadPicture
from stylegan.data.handles import Reopening
from stylegan.data.sources.base import Source, file_state, hashed
from stylegan.runs import OPTIONS

_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_RUN_MARK = OPTIONS  # A run that was started inside its data must not learn from its own sheets.
_UNREACHABLE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EPERM)
_HEADER_BYTES = 2**16
_ENCRYPTED, _UTF8 = 0x1, 0x800


def is_hidden(name: str) -> bool:
    """Also the copies that macOS adds to archives, and the thumbnails of Synology's servers."""
    return any(part in ("__MACOSX", "@eaDir") or (part[:1] == "." and part != "..") for part in name.split("/"))


def tidy(name: str) -> str:
    """An archive member's path, with forward slashes and no detours."""
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))


class Tree(Source):
    """Pictures at any depth, in the order of their paths. Labels come from `dataset.json`, or else from folders."""

    def __init__(self, name: str, location: str, files: Iterable[str]) -> None:
        self.name, self.location = name, location
        pictures: list[str] = []
        self.ignored: list[str] = []
        files = sorted(files)
        # Landmarks, depths and embeddings are often kept as arrays beside the pictures that they describe.
        arrays = {file[:-4] for file in files if file.endswith(".npy")}
        described = {
            f"{stem}.npy"
            for file in files
            if (stem := file.rpartition(".")[0]) in arrays and not file.endswith(".npy") and codecs.is_picture(file)
        }
        runs = tuple(file.removesuffix(_RUN_MARK) for file in files if file.endswith(f"/{_RUN_MARK}"))
        for file in files:
            is_wanted = file not in described and not file.startswith(runs) and self._is_picture(file)
            (pictures if is_wanted else self.ignored).append(file)
        self.names = pictures

    @abc.abstractmethod
    def open_file(self, name: str) -> IO[bytes]: ...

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
        """The topmost `dataset.json` that lies above all these pictures."""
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
            if error.errno not in _UNREACHABLE:  # The disk's fault, which may pass.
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
        """The reference's tool sorts a folder's paths part by part, though its loader sorts them whole."""
        return sorted(range(len(self.names)), key=lambda index: self.names[index].replace("/", "\0"))


def _walk(root: Path) -> tuple[list[str], list[str]]:
    """The files below `root`, and the links to folders that were not followed.

    Each folder is read once, by the path with the fewest links, so its pictures keep their own names and classes.
    A link to a folder above itself or above `root` would bring in all the neighbours, and is not followed.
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
    """The names of the files and of the folders. A dead link counts as a file, to get a warning. A pipe would hang."""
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
    """`origin` is the file that the archive at `path` was made from, if it is no download and no original."""

    def __init__(self, name: str, location: str, path: Path, origin: Path | None = None) -> None:
        self._path, self._origin, self._archive = path, origin or path, Reopening(zipfile.ZipFile, path)
        try:
            members = [member for member in self._archive.get().infolist() if member.filename[-1:] not in "/\\"]
        except (zipfile.BadZipFile, NotImplementedError, EOFError, ValueError) as error:
            raise InputError(f"{location} is damaged or cut short ({error}). Copy or download it again.") from error
        limits.check_unpacked(sum(member.file_size for member in members), self._origin)
        self._stored_as: dict[str, str] = {}
        files = []
        for member in members:
            if member.flag_bits & _ENCRYPTED or member.compress_type not in _ZIP_METHODS:
                raise InputError(f"{location} has a password or a rare compression. Unpack it and give the folder.")
            files.append(file := tidy(_true_name(member)))
            if file != member.filename:
                self._stored_as[file] = member.filename
        # An archive that was added to may hold a name twice. As in unpacking it, the later member stands.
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
        """One thread at a time: in some releases of Python, opening a member races with reading another."""
        with self._archive.held() as archive:
            member = archive.getinfo(self._stored_as.get(name, name))
            try:
                with archive.open(member) as file:
                    data = file.read(_HEADER_BYTES)
                    has_header = codecs.starts_like_a_picture(data, ["PNG"]) and b"IDAT" in data
                    is_other = codecs.is_picture(name) is None and not codecs.starts_like_a_picture(data)
                    if whole or not (has_header or is_other):
                        limits.check_file(member.file_size, f"{self.location}/{name}")
                        data += file.read(member.file_size)  # Reading to the end checks the member's sum.
            except (zipfile.BadZipFile, zlib.error, EOFError) as error:
                raise BadPicture(f"{DAMAGED_IN_ARCHIVE} ({error})") from error
        return io.BytesIO(data)


def _true_name(member: zipfile.ZipInfo) -> str:
    """Finder writes names in UTF-8 without saying so."""
    if not member.flag_bits & _UTF8 and not member.filename.isascii():
        with contextlib.suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename
