"""Tar archives, which can only be read from front to back."""

import contextlib
import lzma
import shutil
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO

from dnnlib.errors import InputError, first_line
from dnnlib.files import atomic_write
from stylegan.data import codecs, limits
from stylegan.data.cache import Shelf
from stylegan.data.labels import FILE_NAME
from stylegan.data.sources.base import file_state
from stylegan.data.sources.trees import Zip, tidy


def is_tar(path: Path, location: str) -> bool:
    with _sound(location):
        return tarfile.is_tarfile(path)


def open_tar(name: str, location: str, path: Path, dry_run: bool) -> Zip:
    """The files are copied into one zip in the cache. Their names never become paths, so none can lead out of it."""
    shelf = Shelf(name, location, file_state(path))
    copy = shelf.path("members.zip")
    if dry_run and not zipfile.is_zipfile(copy):
        folder = tempfile.mkdtemp()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(shutil.rmtree, folder, ignore_errors=True)
            _repack(path, location, copy := Path(folder, copy.name))
            source = Zip(name, location, copy, origin=path)
            weakref.finalize(source, on_failure.pop_all().close)
        return source
    if not zipfile.is_zipfile(copy):
        with shelf.writing():
            if not zipfile.is_zipfile(copy):
                _repack(path, location, copy)
    return Zip(name, location, copy, origin=path)


def members(path: Path, location: str) -> Generator[tuple[str, IO[bytes] | None], None, None]:
    """The name and the content of each file. A link that leads to no member has none."""
    with _sound(location), tarfile.open(path) as archive:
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
                yield tidy(member.name.encode(errors="surrogateescape").decode(errors="backslashreplace")), content
        # To tarfile, a cut between two members looks like the end.
        assert archive.fileobj is not None
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it ends too early")
        archive.fileobj.read(2**20)  # A compressed stream is checked at its end.


@contextlib.contextmanager
def _sound(location: str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if isinstance(error, InputError) or getattr(error, "errno", None):
            raise
        reason = first_line(error).rstrip(":")
        raise InputError(f"{location} is damaged or cut short ({reason}). Copy or download it again.") from error


def _repack(path: Path, location: str, copy: Path) -> None:
    from tqdm import tqdm

    with atomic_write(copy, durable=True) as file, zipfile.ZipFile(file, "w") as archive, _sound(location):
        for name, content in tqdm(members(path, location), "Unpacking", unit="file", leave=False, disable=None):
            with archive.open(name or "_", "w", force_zip64=True) as member:
                if content and (codecs.is_picture(name) is not False or name.endswith(FILE_NAME)):
                    shutil.copyfileobj(content, member)
