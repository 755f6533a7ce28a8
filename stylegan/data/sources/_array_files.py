"""Lists the arrays in `.npy`, `.npz` and HDF5 files, and reads single images from them without loading the rest."""

import abc
import contextlib
import functools
import math
import shutil
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from dnnlib.errors import InputError
from dnnlib.extras import require
from stylegan.data import limits
from stylegan.data.cache import digest
from stylegan.data.codecs import read_npy_header
from stylegan.data.errors import damaged_file
from stylegan.data.sources._copies import Copies, read_span

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_BLOCK_BYTES = 2**27  # How much of an HDF5 array is held while it is copied.
_ZIP_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the two fields that come before a member's data.

Opener = Callable[[], Any]
"""A picklable function that returns something that can be indexed like the array."""


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


class ArrayFile(abc.ABC):
    layouts: dict[str, Layout]

    def __init__(self, path: Path, where: str) -> None:
        self.path, self.where = path, where

    @abc.abstractmethod
    def load(self, key: str) -> np.ndarray:
        """Load a small array whole."""

    @abc.abstractmethod
    def opener(self, key: str, copies: Copies) -> Opener: ...


def open_array_file(path: Path, where: str) -> ArrayFile:
    with path.open("rb") as file:
        start = file.read(8)
    if start == _HDF5_SIGNATURE:
        return _Hdf5(path, where)
    return _Npz(path, where) if start.startswith(b"PK") else _Npy(path, where)


def is_hdf5(start: bytes) -> bool:
    return start.startswith(_HDF5_SIGNATURE)


def map_npy(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        kind = path.suffix if path.suffix in (".npz", *HDF5_SUFFIXES) else ".npy"
        reason = error if kind == ".npy" else "it is damaged, or of another kind"
        raise InputError(f"Cannot read {path}: {reason}. It must be a whole {kind} file of numbers.") from error


class _Npy(ArrayFile):
    def __init__(self, path: Path, where: str) -> None:
        super().__init__(path, where)
        array = map_npy(path)
        self.layouts = {"": Layout(array.shape, array.dtype)}

    def load(self, key: str) -> np.ndarray:
        return np.array(map_npy(self.path))

    def opener(self, key: str, copies: Copies) -> Opener:
        return functools.partial(map_npy, self.path)


class _Npz(ArrayFile):
    """An uncompressed array is memory-mapped in place. A compressed one is unpacked into the cache."""

    def __init__(self, path: Path, where: str) -> None:
        super().__init__(path, where)
        self.layouts = {}
        with self._archive() as archive:
            limits.check_unpacked(sum(member.file_size for member in archive.infolist()), path)
            for name in filter(lambda name: name.endswith(".npy"), archive.namelist()):
                with archive.open(name) as member:
                    shape, _, dtype = read_npy_header(member)
                self.layouts[name.removesuffix(".npy")] = Layout(shape, dtype)

    def load(self, key: str) -> np.ndarray:
        if self.layouts[key].dtype.hasobject:
            raise InputError(
                f"{key} in {self.where} holds pickled objects, which are never loaded. Save a plain array."
            )
        with self._archive() as archive, archive.open(f"{key}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def opener(self, key: str, copies: Copies) -> Opener:
        with self._archive() as archive, archive.open(entry := archive.getinfo(f"{key}.npy")) as member:
            shape, is_fortran, dtype = read_npy_header(member)
            start = member.tell()
            if entry.file_size < start + math.prod(shape) * dtype.itemsize:
                raise EOFError(f"{key} ends too early")
            if entry.compress_type == zipfile.ZIP_STORED:
                path, lengths = self.path, read_span(self.path, entry.header_offset, _ZIP_HEADER.size)
                start += entry.header_offset + _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(lengths))
            else:
                member.seek(0)
                write = functools.partial(shutil.copyfileobj, member)
                path = copies.get(self.path, f"{digest(key)}.npy", write, _has_size(entry.file_size))
        return functools.partial(np.memmap, path, dtype, "r", start, shape, "F" if is_fortran else "C")

    @contextlib.contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
            raise damaged_file(self.where, error) from error


class _Hdf5(ArrayFile):
    """An array is read in place, unless a chunk spans several images. Such an array is unpacked into the cache."""

    def __init__(self, path: Path, where: str) -> None:
        super().__init__(path, where)
        require(f"Reading {where}", "h5py")
        import h5py

        def note(key: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset) and item.shape is not None:
                self.layouts[key] = Layout(item.shape, item.dtype)

        self.layouts = {}
        with self._file() as file:
            file.visititems(note)

    def load(self, key: str) -> np.ndarray:
        with self._file() as file:
            return np.asarray(file[key][()])

    def opener(self, key: str, copies: Copies) -> Opener:
        import h5py

        with self._file() as file:
            array = file[key]
            properties = array.id.get_create_plist()
            for number in (properties.get_filter(index)[0] for index in range(properties.get_nfilters())):
                if not h5py.h5z.filter_avail(number):
                    raise InputError(
                        f"{key} in {self.where} is compressed with a plugin (filter {number}) that HDF5 does not have "
                        "here. Set HDF5_PLUGIN_PATH to the plugin's folder, or save the array with gzip."
                    )
            if array.chunks is None or array.chunks[0] == 1:
                return functools.partial(_open_hdf5_array, self.path, key)
            limits.check_unpacked(array.nbytes, self.path)
            write = functools.partial(_copy_in_blocks, array)
            copy = copies.get(self.path, f"{digest(key)}.array", write, _has_size(array.nbytes))
            return functools.partial(np.memmap, copy, array.dtype, "r", 0, array.shape)

    @contextlib.contextmanager
    def _file(self) -> Iterator[Any]:
        import h5py

        try:
            with h5py.File(self.path, "r") as file:
                yield file
        except BlockingIOError as error:
            raise InputError(f"Another program has {self.where} open for writing. Close it there first.") from error
        except (OSError, RuntimeError, KeyError) as error:
            if isinstance(error, InputError) or getattr(error, "errno", None):
                raise
            raise damaged_file(self.where, error) from error


def _open_hdf5_array(path: Path, key: str) -> Any:
    import h5py

    return h5py.File(path, "r")[key]  # The file closes with the last use of the array.


def _copy_in_blocks(array: Any, file: BinaryIO) -> None:
    from tqdm import trange

    most = max(_BLOCK_BYTES * len(array) // array.nbytes, 1)
    step = most // array.chunks[0] * array.chunks[0] or most
    for start in trange(0, len(array), step, desc="Unpacking", unit="block", leave=False, disable=None, delay=0.5):
        file.write(array[start : start + step].data)


def _has_size(size: int) -> Callable[[Path], bool]:
    return lambda path: path.stat().st_size == size
