"""Decides which files of a folder make up the dataset, when they are not single images."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from dnnlib.errors import UserError
from dnnlib.notices import some_of
from stylegan.data import codecs
from stylegan.data.sources import _array_files, _parquet, _videos
from stylegan.data.sources._bundles import training_split
from stylegan.data.sources.trees import Tree, is_hidden, run_folders

PARQUET, TARS, STACKS, VIDEOS = "parquet", "tars", "stacks", "videos"

_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)
_NUMBERED = re.compile(r"\d{3,}\.(parquet|arrow|tar|tar\.gz|tgz)$", re.IGNORECASE)
_HUB_SHARD = re.compile(r"(^|/)(train|data)-\d+-of-\d+|/(partial-)?train/\d+\.parquet$")
_MOST_ILLUSTRATIONS = 8


def kind_of(file: str) -> str | None:
    suffix = codecs.suffix_of(file)
    if suffix in _parquet.SUFFIXES:
        # `datasets` leaves the results of its own operations beside a saved set.
        return None if posixpath.basename(file).startswith("cache-") else PARQUET
    if suffix in (".npz", *_array_files.HDF5_SUFFIXES):
        return STACKS
    return TARS if _TAR.search(file) else VIDEOS if suffix in _videos.SUFFIXES else None


def find(tree: Tree, wants_video: bool) -> tuple[str | None, list[str]]:
    """Return the kind of the files to read instead of single images, and those files, or `(None, [])`.

    Single images take precedence, unless they are only a few illustrations beside numbered shards.
    """
    runs = run_folders(tree.ignored)
    archives = [file for file in tree.names if file[-4:].lower() == ".npz"]
    found = defaultdict(list)
    for file in (*tree.ignored, *archives):
        if (kind := kind_of(file)) and not is_hidden(file) and not file.startswith(runs):
            found[kind].append(file)
    if wants_video:
        return (VIDEOS, found[VIDEOS]) if VIDEOS in found else (None, [])
    if pictures := len(tree.names) - len(archives):
        few = pictures <= _MOST_ILLUSTRATIONS
        found = defaultdict(list, {k: files for k, files in found.items() if few and any(map(_NUMBERED.search, files))})
    # Tables of captions or embeddings often lie beside shards, so tables come last.
    kind = max(
        (kind for kind in (TARS, VIDEOS, STACKS, PARQUET) if kind in found), key=lambda k: len(found[k]), default=None
    )
    return kind, sorted(found[kind]) if kind else []


def one_set(files: Sequence[str], where: str) -> list[str]:
    """Return the files of the training split. Raises `UserError` rather than mix a Hugging Face dataset's subsets."""
    chosen = training_split(files)
    if len(folders := sorted({posixpath.dirname(file) for file in chosen if _HUB_SHARD.search(file)})) > 1:
        raise UserError(f"{where} has several subsets, in {some_of(folders, 8)}. Add one of those folders to its name.")
    return chosen
