"""Data sets on the Hugging Face Hub, as `hf://datasets/OWNER/NAME[@REVISION][/PATH]`."""

import collections
import contextlib
import fnmatch
import re
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dnnlib.errors import InputError, UserError, first_line
from dnnlib.notices import some_of
from dnnlib.parallel import ordered_map
from stylegan.data import codecs
from stylegan.data.cache import Shelf
from stylegan.data.errors import NotFetched
from stylegan.data.sources import _kinds, tars
from stylegan.data.sources._bundles import training_split
from stylegan.data.sources.trees import is_hidden

PREFIX = "hf://"

_ADDRESS = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/convert/\w+|refs/pr/\d+|[^/]+))?(?:/(.*))?")
_RECORD = "files.json"


def fetch(location: str, dry_run: bool) -> tuple[Path, list[str], list[str]]:
    """Download a dataset. Returns its folder in the Hub's cache, its files, and the files of the skipped splits.

    As with any URL, the Hub is asked only once. Workers and later runs then need no network, and get the same images.
    """
    if not (address := _ADDRESS.fullmatch(location.rstrip("/"))):
        raise UserError(f"{location} names no data set. Write hf://datasets/OWNER/NAME, and a path in it if you like.")
    shelf = Shelf("hub", f"files of {location}", None)
    record = shelf.load(_RECORD)
    if not record or not all(Path(record["root"], file).exists() for file in record["files"]):
        if dry_run:
            raise NotFetched(f"{location} has not been downloaded yet")
        repository, revision, path = address.groups("")
        with shelf.writing():
            record = _download(location, repository, urllib.parse.unquote(revision), urllib.parse.unquote(path))
            shelf.save(_RECORD, record)
    return Path(record["root"]), record["files"], record["held_out"]


def _download(location: str, repository: str, revision: str, path: str) -> dict[str, Any]:
    from huggingface_hub import HfApi

    api = HfApi()
    with _explained(location):
        commit = api.dataset_info(repository, revision=revision or None).sha
        listed = api.list_repo_tree(repository, recursive=True, revision=commit, repo_type="dataset")
        sizes = {entry.path: entry.size for entry in listed if hasattr(entry, "size") and not is_hidden(entry.path)}
    files, held_out = _select(sizes, path, location)

    def download(file: str) -> str:
        with _explained(location):
            return api.hf_hub_download(repository, file, repo_type="dataset", revision=commit)

    first, *_ = ordered_map(download, files, "Downloading")
    folder = _folder_named(path, sizes)
    root = Path(first).parents[files[0].removeprefix(folder).count("/")]
    return {"root": str(root), "files": [file.removeprefix(folder) for file in files], "held_out": held_out}


def _select(sizes: dict[str, int], path: str, location: str) -> tuple[list[str], list[str]]:
    """Return the files to download and those of other splits. The kind of file with the most bytes is the dataset."""
    within = [
        f for f in sorted(sizes) if not path or f == path or f.startswith(f"{path}/") or fnmatch.fnmatchcase(f, path)
    ]
    if not within:
        raise InputError(
            f"There is no {path or 'file'} in {location}, which has {some_of(sorted(sizes), 8) or 'none'}."
        )
    if within == [path]:
        return within, []
    kinds = {file: _kind_of(file) for file in within}
    totals: collections.Counter[str] = collections.Counter()
    for file, kind in kinds.items():
        if kind:
            totals[kind] += sizes[file]
    if not totals:
        raise InputError(
            f"{location} holds no images, only {some_of(within, 8)}. A loading script is never run. If the Hub has "
            "converted the set, add @refs/convert/parquet to its name."
        )
    most = totals.most_common(1)[0][0]
    data = [file for file in within if kinds[file] == most]
    tables = [file for file in within if tars.is_label_file(file)]
    if most in ("pictures", _kinds.VIDEOS):  # A class may be called anything, so only whole folders are splits.
        folder = _folder_named(path, sizes)
        tops = {file: "".join(file.removeprefix(folder).split("/")[:-1][:1]) for file in data + tables}
        splits = {top for top in tops.values() if top.lower() in ("train", "test", "val", "valid", "validation")}
        others = splits - {*training_split(sorted(splits))}
        files, tables = ([file for file in part if tops[file] not in others] for part in (data, tables))
    else:
        files = _kinds.one_set(data, location)
    if most == "zips" and len(files) > 1:
        raise UserError(f"{location} has several archives: {some_of(files, 8)}. Add the path of one to its name.")
    return files + tables * (most != "zips"), sorted({*data} - {*files})


def _kind_of(file: str) -> str | None:
    if codecs.suffix_of(file) == ".zip":
        return "zips"
    return _kinds.kind_of(file) or ("pictures" if codecs.is_picture(file) else None)


def _folder_named(path: str, sizes: dict[str, int]) -> str:
    """Return the deepest folder that `path` names without wildcards, with a trailing slash."""
    if path and any(file.startswith(f"{path}/") for file in sizes):
        return f"{path}/"
    plain = path if path in sizes else re.split(r"[*?[]", path)[0]
    return plain[: plain.rfind("/") + 1]


@contextlib.contextmanager
def _explained(location: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError as error:
        raise InputError(f"{location} is gated. Accept its terms on its page, and run: hf auth login") from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(
            f"The Hub has no {location}. Check the name or, if it is private, run: hf auth login"
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"The Hub has no such revision: {location}. Check what follows the @.") from error
    except Exception as error:  # Releases of the Hub's library raise the errors of different HTTP libraries.
        raise InputError(
            f"Cannot download {location}: {first_line(error).rstrip('.')}. Try again, and the files that have arrived "
            "are kept. Or download it yourself, and give the folder."
        ) from error
