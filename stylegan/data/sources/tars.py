"""Reads tar archives, which can only be read from front to back."""

import contextlib
import functools
import io
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, BinaryIO

from dnnlib.errors import InputError
from stylegan.data import codecs, limits
from stylegan.data.errors import damaged_file
from stylegan.data.labels import FILE_NAME
from stylegan.data.sources._copies import Copies
from stylegan.data.sources.trees import Zip, tidy

_LABEL_SUFFIXES = (".csv", ".tsv", ".jsonl", ".cls")


def is_tar(path: Path, location: str) -> bool:
    with refusing_damage(location):
        return tarfile.is_tarfile(path)


def open_tar(name: str, location: str, path: Path, dry_run: bool) -> Zip:
    """Open one tar as a source. Its files are copied into a zip in the cache, for random access."""
    from stylegan.data.sources._webdataset import Tar  # It builds on this module.

    return Tar(name, location, path, dry_run)


def as_zip(path: Path, location: str, copies: Copies) -> Path:
    """Copy the members into one zip. Their names never become paths, so none can lead out of the cache."""
    return copies.get(path, "members.zip", functools.partial(_repack, path, location), zipfile.is_zipfile)


def is_label_file(name: str) -> bool:
    return name.endswith(FILE_NAME) or codecs.suffix_of(name) in _LABEL_SUFFIXES


def is_wanted(name: str) -> bool:
    """Whether a member's content may be read later. Of the others, only the names are kept."""
    return codecs.is_picture(name) is not False or is_label_file(name)


def members(path: Path, location: str) -> Generator[tuple[str, IO[bytes] | None], None, None]:
    """Yield the name and the content of each file. The content is `None` for a link that leads to no member."""
    with contextlib.closing(entries(path, location)) as found:
        yield from ((name, content) for name, content, _ in found)


def entries(path: Path, location: str) -> Generator[tuple[str, IO[bytes] | None, tuple[int, int] | None], None, None]:
    """Like `members`, but also yield the offset and size of each file that can be read in place."""
    with refusing_damage(location), tarfile.open(path) as archive:
        is_plain = isinstance(archive.fileobj, io.BufferedReader)
        unpacked = 0
        for member in archive:
            limits.check_unpacked(unpacked := unpacked + member.size, path)
            if codecs.is_picture(member.name):
                limits.check_file(member.size, f"{location}/{member.name}")
            if not member.isdir():
                try:
                    content = archive.extractfile(member)
                except (KeyError, RecursionError):
                    content = None
                name = tidy(member.name.encode(errors="surrogateescape").decode(errors="backslashreplace"))
                is_in_place = is_plain and member.isreg() and not member.issparse()
                yield name, content, (member.offset_data, member.size) if is_in_place else None
        # To tarfile, a cut between two members looks like the end.
        assert archive.fileobj is not None
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it ends too early")
        archive.fileobj.read(2**20)  # A compressed stream is checked at its end.


@contextlib.contextmanager
def refusing_damage(location: str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if isinstance(error, InputError) or getattr(error, "errno", None):
            raise
        raise damaged_file(location, error) from error


@contextlib.contextmanager
def _new_zip(file: BinaryIO) -> Iterator[zipfile.ZipFile]:
    """Open a zip that is not closed after an error. If a signal left a member open, closing would raise again."""
    archive = zipfile.ZipFile(file, "w")
    try:
        yield archive
    except BaseException:
        archive.fp = None
        raise
    archive.close()


def _repack(path: Path, location: str, file: BinaryIO) -> None:
    from tqdm import tqdm

    with _new_zip(file) as archive, refusing_damage(location):
        for name, content in tqdm(members(path, location), "Unpacking", unit="file", leave=False, disable=None):
            # The content is closed here, because a finalizer that closed it could swallow a Ctrl-C.
            with content or contextlib.nullcontext(), archive.open(name or "_", "w", force_zip64=True) as member:
                if content and is_wanted(name):
                    shutil.copyfileobj(content, member)
