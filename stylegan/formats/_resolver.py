"""From what a user calls a model to one file. Every command and function that opens a model comes through here.

A source is a path, a URL, a published name, `hf://owner/name`, a shared folder, a run's folder or a folder of runs (for
the newest snapshot, or a checkpoint that is newer still), or such a folder followed by `:best` or `:latest`.
"""

import difflib
import os
from pathlib import Path

from dnnlib._messages import inform
from dnnlib.download import find_local, local_path, open_url
from dnnlib.errors import InputError
from dnnlib.notices import notify_once
from stylegan._sharing import hub
from stylegan.formats import published
from stylegan.runs import holds_runs, newest_run


def resolve(source: str | os.PathLike[str]) -> str:
    """The file's path or URL. Nothing is downloaded."""
    location = published.resolve(source)
    if (chosen := _chosen_snapshot(location)) is None:
        return location
    inform(f"Using {chosen}", to_stderr=True)
    return str(chosen)


def named_path(source: str | os.PathLike[str]) -> Path | None:
    """The file or folder that `source` names, whether or not it exists. `None` for what has to be downloaded."""
    location = published.resolve(source)
    return _chosen_snapshot(location) if _split_choice(location)[1] else local_path(location)


def is_on_this_machine(source: str | os.PathLike[str]) -> bool:
    """Whether opening the model needs no download."""
    if hub.is_address(os.fspath(source)):
        return hub.is_cached(os.fspath(source))
    path = named_path(source) or find_local(published.resolve(source))
    return path is not None and path.exists()


def is_shared(source: str | os.PathLike[str]) -> bool:
    """Whether `source` is a model on the Hub, or a folder in the form of one. Neither is a run or a dataset."""
    if (folder := local_path(source)) is None:
        return hub.is_address(os.fspath(source))
    return os.path.isfile(folder / hub.WEIGHTS) and not holds_runs(str(folder))  # noqa: PTH113


def fetch(location: str) -> bytes:
    """The contents of the file that `resolve` has given."""
    if location in published.PUBLISHED.values():
        notify_once(f"Note: {published.LICENCE_NOTE}")
    if location.startswith(hub.PREFIX):
        return hub.download_model(location).read_bytes()
    try:
        with open_url(location) as file:
            return file.read()
    except InputError:
        raise
    except OSError as error:
        similar = difflib.get_close_matches(location, published.PUBLISHED, n=1, cutoff=0.7)
        advice = f"Did you mean the published {similar[0]}?" if similar else "Give the path or URL of a model file."
        raise InputError(f"Cannot open {location}: {error.strerror}. {advice}") from error


def _split_choice(location: str) -> tuple[Path | None, str | None]:
    """The path, and the `best` or `latest` after it. A file that really has such a name is taken as it is."""
    start, _, choice = location.rpartition(":")
    if (path := local_path(location)) and start and choice in ("best", "latest") and not os.path.exists(path):  # noqa: PTH110
        return local_path(start), choice
    return path, None


def _chosen_snapshot(location: str) -> Path | None:
    """`None` unless `location` names a folder."""
    folder, choice = _split_choice(location)
    if folder is None or not (choice or folder.is_dir()):
        return None
    if not choice and is_shared(folder):
        return folder / hub.WEIGHTS
    run = newest_run(folder)
    if choice == "best" and run.best is None:
        raise InputError(f"{run.path} has no best snapshot, since no metric has ranked them. Use {folder}:latest.")
    if choice == "best":
        return run.best
    if not run.checkpoints:
        return run.latest
    from stylegan.formats._checkpoint_models import newer_checkpoint  # It imports PyTorch.

    return newer_checkpoint(run) or run.latest
