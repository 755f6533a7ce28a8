"""From what the user wrote after `--data` to a source of pictures."""

import contextlib
import os
import re
import urllib.parse
import zipfile
from pathlib import Path

import numpy as np

from dnnlib.download import find_local, local_path, naming_the_download, open_url
from dnnlib.errors import InputError, UserError
from stylegan.data import DEMO, codecs
from stylegan.data.errors import NotFetched
from stylegan.data.sources import classics, named, stacks, tars
from stylegan.data.sources.base import Source
from stylegan.data.sources.lsun import Lsun
from stylegan.data.sources.trees import Folder, Zip

_ADVICE = "Give a folder, a .zip or a .tar of pictures, or a .npy stack."
_SUFFIX = re.compile(r"(\.tar)?\.(zip|tar|gz|tgz|bz2|xz|npy)$", re.IGNORECASE)


def resolve(data: str | os.PathLike[str]) -> str:
    """`data` with `demo`, `~` and the backslashes of a relative Windows path put right."""
    data = os.fspath(data)
    if data.startswith(named.PREFIX) or "://" in data or os.path.lexists(data):
        return data
    spelt = os.path.expanduser(data.replace("\\", "/"))  # noqa: PTH111
    return str(DEMO) if data == "demo" else spelt if os.path.lexists(spelt) else data


def name_of(data: str) -> str:
    """The last part of a path or URL, less an archive's suffix."""
    path = local_path(data)
    last = Path(os.path.abspath(path)).name if path else urllib.parse.urlsplit(data).path.rpartition("/")[2]  # noqa: PTH100
    return _SUFFIX.sub("", last if path else urllib.parse.unquote(last)).removeprefix(named.PREFIX) or "data"


def open_source(data: str | os.PathLike[str], dry_run: bool = False, fps: float | None = None) -> Source:
    """A dry run raises `NotFetched` rather than download. `fps` is how many frames to take from a second of video."""
    data = resolve(data)
    if fps is not None:
        raise UserError(f"--fps picks the frames of videos, but {data} is not read as video. Leave the option out.")
    if data.startswith(named.PREFIX):
        return named.Named(data, dry_run)
    if path := local_path(data):
        path = Path(os.path.abspath(path))  # noqa: PTH100
        if not path.exists():
            foreign = os.name != "nt" and re.match(r"[A-Za-z]:[\\/]", data)
            raise InputError(f"{data} does not exist{': it is a Windows path' if foreign else ''}. {_ADVICE}")
        return (
            _open_folder(name_of(data), path) if path.is_dir() else _open_file(name_of(data), str(path), path, dry_run)
        )
    if dry_run and not find_local(data):
        raise NotFetched(f"{data} has not been downloaded yet")
    path = Path(open_url(data, return_filename=True))
    with naming_the_download(data):
        return _open_file(name_of(data), data, path, dry_run)


def _open_folder(name: str, path: Path) -> Source:
    if (path / "data.mdb").is_file():
        return Lsun(name, path)
    folder = Folder(name, path)
    if not folder.names:
        idx_files = [file for file in folder.ignored if classics.IDX_IMAGES.search(file)]
        if training := min(idx_files, key=lambda file: ("train" not in file, file), default=None):
            return classics.InMemory(name, str(path / training), path / training, classics.read_idx)
    only_arrays = all(codecs.suffix_of(file) == ".npy" for file in folder.names)
    if only_arrays and any(stacks.is_stack(path / file) for file in folder.names[:4]):
        files = {file: path / file for file in folder.names if stacks.holds_pictures(path / file)}
        stacked = stacks.Stacks(name, str(path), files, [*folder.ignored, *sorted({*folder.names} - {*files})])
        stacked.unfollowed = folder.unfollowed
        return stacked
    return folder


def _open_file(name: str, location: str, path: Path, dry_run: bool) -> Source:
    """Content counts for more than the name, since downloads are often called anything."""
    with path.open("rb") as file:
        start = file.read(512)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return stacks.Stacks(name, location, {path.name: path})
    if classics.IDX_IMAGES.search(path.name) or start.startswith(b"\0\0\x08\x03"):
        return classics.InMemory(name, location, path, classics.read_idx)
    if tars.is_tar(path, location):  # Asked first, because a tar whose last member is a zip passes for a zip too.
        with contextlib.closing(tars.members(path, location)) as members:
            first, _ = next(members, ("", None))
        if first.startswith(classics.CIFAR_FOLDER):
            return classics.InMemory(name, location, path, classics.read_cifar)
        return tars.open_tar(name, location, path, dry_run)
    if zipfile.is_zipfile(path):
        return Zip(name, location, path)
    if not start:
        raise InputError(f"{location} is empty. Copy or download it again.")
    if start.lstrip().startswith(b"<"):
        raise InputError(f"{location} is a web page. {_ADVICE}")
    if _SUFFIX.search(path.name):
        raise InputError(f"{location} is damaged or cut short. Copy or download it again.")
    kind = "one picture" if codecs.is_picture(location) else "of no kind that can be read here, or is cut short"
    raise InputError(f"{location} is {kind}. {_ADVICE}")
