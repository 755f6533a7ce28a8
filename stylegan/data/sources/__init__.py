"""Opens the value of `--data` as a source of images, choosing the reader by the kind of file or folder."""

import contextlib
import os
import re
import urllib.parse
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dnnlib.download import find_local, local_path, naming_the_download, open_url
from dnnlib.errors import InputError, UserError
from dnnlib.notices import some_of
from stylegan.data import DEMO, codecs
from stylegan.data.errors import NotFetched
from stylegan.data.sources import _array_files, _dicom, _hub, _kinds, _parquet, _videos, classics, named, stacks, tars
from stylegan.data.sources._address import Choice, expand_range, split_choice
from stylegan.data.sources._bundles import Bundles
from stylegan.data.sources._webdataset import Shards
from stylegan.data.sources.base import Source
from stylegan.data.sources.lsun import Lsun
from stylegan.data.sources.trees import Folder, Tree, Zip

_ADVICE = "Give a folder, a .zip or a .tar of images, a stack (.npy, .npz, .h5), a .parquet file or a video."
_SUFFIX = re.compile(r"(\.tar)?\.(zip|tar|gz|tgz|bz2|xz|npy|npz|h5|hdf5|parquet|arrow|dcm|mp4|mov|mkv|webm|avi)$", re.I)


class _Request(NamedTuple):
    """What the user asked for. `location` is the absolute path or the URL, without the `#` part in `choice`."""

    name: str
    location: str
    choice: Choice
    fps: float | None
    dry_run: bool

    def refuse_options(self, fps: bool = True, choice: bool = True) -> None:
        """Raise `UserError` if an option was given that does not apply. Call this before any slow work."""
        if fps and self.fps is not None:
            raise UserError(
                f"--fps picks the frames of videos, but {self.location} is not read as video. Leave the option out."
            )
        if choice and any(self.choice):
            raise UserError(f"{self.choice} names an array or a column, but {self.location} has none. Leave it out.")


class _Listed(Folder):
    """Some of the files in a folder."""

    def __init__(self, name: str, location: str, root: Path, files: list[str]) -> None:
        self.root = root
        Tree.__init__(self, name, location, files)


def resolve(data: str | os.PathLike[str]) -> str:
    """Expand `demo` and `~`, and replace the backslashes of a relative Windows path."""
    data = os.fspath(data)
    if data.startswith(named.PREFIX) or "://" in data or os.path.lexists(data):
        return data
    spelt = os.path.expanduser(data.replace("\\", "/"))  # noqa: PTH111
    return str(DEMO) if data == "demo" else spelt if os.path.lexists(spelt) else data


def absolute(data: str) -> str:
    """Return `data` in a form that works from any working directory. Anything not local is returned unchanged."""
    base, choice = split_choice(resolve(data))
    return f"{os.path.abspath(os.path.expanduser(base))}{choice}" if is_here(data) else data  # noqa: PTH100, PTH111


def is_here(data: str) -> bool:
    """Whether `data` names something on this machine's disks."""
    path = os.path.expanduser(split_choice(resolve(data))[0])  # noqa: PTH111
    return os.path.exists(next(iter(expand_range(path)), path))  # noqa: PTH110


def name_of(data: str) -> str:
    """Return the last part of a path or URL, without an archive's suffix."""
    data, _ = split_choice(data)
    if data.startswith(_hub.PREFIX):
        return "".join(data.split("/")[4:5]).partition("@")[0] or "data"
    if expand_range(data):
        data = re.sub(r"[-_.]?\{\d+\.\.\d+\}", "", data)
    path = local_path(data)
    last = Path(os.path.abspath(path)).name if path else urllib.parse.urlsplit(data).path.rpartition("/")[2]  # noqa: PTH100
    return _SUFFIX.sub("", last if path else urllib.parse.unquote(last)).removeprefix(named.PREFIX) or "data"


def open_source(data: str | os.PathLike[str], dry_run: bool = False, fps: float | None = None) -> Source:
    """Open anything that `--data` accepts.

    With `dry_run`, it raises `NotFetched` instead of downloading. `fps` is how many frames to take from each second of
    video.
    """
    _videos.check_fps(fps)
    data, choice = split_choice(resolve(data))
    path = None if data.startswith(named.PREFIX) else local_path(data)
    path = path and Path(os.path.abspath(path))  # noqa: PTH100
    request = _Request(name_of(data), str(path or data), choice, fps, dry_run)
    if data.startswith(named.PREFIX):
        request.refuse_options()
        return named.Named(data, dry_run)
    if data.startswith(_hub.PREFIX):
        return _open_hub(request)
    if shards := expand_range(request.location):
        request.refuse_options()
        files = {_last_part(shard): _file_at(shard, dry_run) for shard in shards}
        if len(files) < len(shards):
            raise UserError(f"The range in {data} must be in the names of the tars, as in faces-{{000..012}}.tar.")
        return Shards(request.name, request.location, files, None, dry_run)
    found = _file_at(data, dry_run)
    with naming_the_download(data):
        return _open_folder(request, path) if path and path.is_dir() else _open_file(request, path or found)


def _last_part(location: str) -> str:
    """Return the file name. In a local path, `#` and `?` are ordinary characters."""
    path = local_path(location)
    return path.name if path else urllib.parse.urlsplit(location).path.rpartition("/")[2]


def _file_at(data: str, dry_run: bool) -> Path:
    if path := local_path(data):
        if not path.exists():
            foreign = os.name != "nt" and re.match(r"[A-Za-z]:[\\/]", data)
            raise InputError(f"{data} does not exist{': it is a Windows path' if foreign else ''}. {_ADVICE}")
        return path
    if dry_run and not find_local(data):
        raise NotFetched(f"{data} has not been downloaded yet")
    return Path(open_url(data, return_filename=True))


def _open_hub(request: _Request) -> Source:
    root, files, held_out = _hub.fetch(request.location, request.dry_run)
    if len(files) == 1:
        source = _open_file(request, root / files[0])
    else:
        source = _open_tree(request, _Listed(request.name, request.location, root, files))
    return _noting_splits(source, held_out)


def _open_folder(request: _Request, path: Path) -> Source:
    if (path / "data.mdb").is_file():
        request.refuse_options()
        return Lsun(request.name, path)
    return _open_tree(request, Folder(request.name, path))


def _open_tree(request: _Request, folder: Folder) -> Source:
    name, location, root = request.name, request.location, folder.root
    if request.fps is None and (dicom := _dicom.dicom_files(folder)):
        request.refuse_options()
        return _dicom.Dicom(folder, dicom, request.dry_run)
    if not folder.names:
        idx_files = [file for file in folder.ignored if classics.IDX_IMAGES.search(file)]
        if training := min(idx_files, key=lambda file: ("train" not in file, file), default=None):
            request.refuse_options()
            return classics.InMemory(name, str(root / training), root / training, classics.read_idx)
    kind, found = _kinds.find(folder, wants_video=request.fps is not None)
    if kind:
        chosen = found if kind == _kinds.VIDEOS else _kinds.one_set(found, location)
        source = _open_bundles(request, kind, {file: root / file for file in chosen}, folder)
        return _noting_splits(source, sorted({*found} - {*chosen}))
    request.refuse_options()
    only_arrays = all(codecs.suffix_of(file) == ".npy" for file in folder.names)
    if only_arrays and any(stacks.is_stack(root / file) for file in folder.names[:4]):
        files = {file: root / file for file in folder.names if stacks.holds_pictures(root / file)}
        return _open_bundles(request, _kinds.STACKS, files, folder)
    if folder.names and (videos := _kinds.find(folder, wants_video=True)[1]):
        folder.notes = [f"Note: the images are read, and not {some_of(videos)}. --fps=2 reads the videos instead."]
    return folder


def _open_bundles(request: _Request, kind: str, files: dict[str, Path], folder: Folder | None = None) -> Source:
    name, location, choice, fps, dry_run = request
    request.refuse_options(fps=kind != _kinds.VIDEOS, choice=kind in (_kinds.VIDEOS, _kinds.TARS))
    source: Bundles | Shards
    if kind == _kinds.TARS:
        source = Shards(name, location, files, folder, dry_run)
    elif kind == _kinds.VIDEOS:
        source = _videos.Videos(name, location, files, fps, dry_run)
    elif kind == _kinds.PARQUET:
        source = _parquet.Parquet(name, location, files, choice, dry_run)
    else:
        source = stacks.Stacks(name, location, files, (), choice, dry_run)
    if folder:
        source.root, source.unfollowed = folder.root, folder.unfollowed
        if isinstance(source, Bundles):
            source.ignored = sorted({*folder.ignored, *folder.names} - {*files})
    return source


def _noting_splits(source: Source, held_out: list[str]) -> Source:
    if held_out:
        note = f"Note: only the training split is read, and not {some_of(held_out)}. Name a split's files to read it."
        source.notes = [*source.notes, note]
    return source


def _open_archive(request: _Request, tree: Tree) -> Source:
    files = _dicom.dicom_files(tree)
    return _dicom.Dicom(tree, files, request.dry_run) if files else tree


def _is_npz(location: str, path: Path) -> bool:
    """Decide by the name, because a zip of `.npy` files with any other name is a dataset of single images."""
    return ".npz" in (codecs.suffix_of(path.name), codecs.suffix_of(urllib.parse.urlsplit(location).path))


def _open_file(request: _Request, path: Path) -> Source:
    """Choose the reader by the file's content before its name, since downloads can have any name."""
    name, location, alone = request.name, request.location, {path.name: path}
    with path.open("rb") as file:
        start = file.read(512)
    is_npz = start.startswith(b"PK") and _is_npz(location, path)
    if start.startswith(np.lib.format.MAGIC_PREFIX) or _array_files.is_hdf5(start) or is_npz:
        return _open_bundles(request, _kinds.STACKS, alone)
    is_tar = start[257:262] == b"ustar"  # A tar starts with a name, which may look like any signature.
    if not is_tar and start and not start.lstrip().startswith(b"<"):
        if _parquet.is_table(start, path.name):
            return _open_bundles(request, _kinds.PARQUET, alone)
        if _videos.is_video(path.name, start):
            return _open_bundles(request, _kinds.VIDEOS, alone)
    request.refuse_options()
    if not is_tar and (codecs.starts_like_dicom(start) or codecs.suffix_of(path.name) in codecs.DICOM_SUFFIXES):
        return _dicom.Dicom(_Listed(name, location, path.parent, [path.name]), [path.name], request.dry_run)
    if classics.IDX_IMAGES.search(path.name) or start.startswith(b"\0\0\x08\x03"):
        return classics.InMemory(name, location, path, classics.read_idx)
    # This is checked first, because a tar whose last member is a zip passes for a zip too.
    if tars.is_tar(path, location):
        with contextlib.closing(tars.members(path, location)) as members:
            first, _ = next(members, ("", None))
        if first.startswith(classics.CIFAR_FOLDER):
            return classics.InMemory(name, location, path, classics.read_cifar)
        return _open_archive(request, tars.open_tar(name, location, path, request.dry_run))
    if zipfile.is_zipfile(path):
        return _open_archive(request, Zip(name, location, path))
    if not start:
        raise InputError(f"{location} is empty. Copy or download it again.")
    if start.lstrip().startswith(b"<"):
        raise InputError(f"{location} is a web page. {_ADVICE}")
    if _SUFFIX.search(path.name):
        raise InputError(f"{location} is damaged or cut short. Copy or download it again.")
    kind = "one image" if codecs.is_picture(location) else "not in a format that can be read here, or is cut short"
    raise InputError(f"{location} is {kind}. {_ADVICE}")
