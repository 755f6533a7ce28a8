"""Resolves the user's name for a model to one file. Every command and function that opens a model uses this.

A source is a path, a URL, a published name, `hf://owner/name`, an exported folder, a run's folder or a folder of runs.
The last two mean the newest snapshot, or a checkpoint that is newer still, and may be followed by `:best` or `:latest`.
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
    """Return the path or URL of the model file, without downloading it."""
    location = published.resolve(source)
    if (chosen := _chosen_snapshot(location)) is None:
        return location
    inform(f"Using {chosen}", to_stderr=True)
    return str(chosen)


def named_path(source: str | os.PathLike[str]) -> Path | None:
    """Return the local path that `source` names, whether or not it exists, or `None` for a download."""
    location = published.resolve(source)
    return _chosen_snapshot(location) if _split_choice(location)[1] else local_path(location)


def is_on_this_machine(source: str | os.PathLike[str]) -> bool:
    """Whether opening the model needs no download."""
    if hub.is_address(os.fspath(source)):
        return hub.is_cached(os.fspath(source))
    path = named_path(source) or find_local(published.resolve(source))
    return path is not None and path.exists()


def is_shared(source: str | os.PathLike[str]) -> bool:
    """Whether `source` is a model on the Hugging Face Hub, or a local folder with the same layout."""
    if (folder := local_path(source)) is None:
        return hub.is_address(os.fspath(source))
    return os.path.isfile(folder / hub.WEIGHTS) and not holds_runs(str(folder))  # noqa: PTH113


def fetch(location: str) -> bytes:
    """Return the contents of a file that `resolve` returned, downloading it if necessary."""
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
    """Split `RUN:best` or `RUN:latest` into the path and the selector, unless a file has that exact name."""
    start, _, selector = location.rpartition(":")
    if (path := local_path(location)) and start and selector in ("best", "latest") and not os.path.exists(path):  # noqa: PTH110
        return local_path(start), selector
    return path, None


def _chosen_snapshot(location: str) -> Path | None:
    """Return the model file that a folder stands for, or `None` if `location` is not a folder."""
    folder, selector = _split_choice(location)
    if folder is None or not (selector or folder.is_dir()):
        return None
    if not selector and is_shared(folder):
        return folder / hub.WEIGHTS
    run = newest_run(folder)
    if selector == "best" and run.best is None:
        raise InputError(f"{run.path} has no best snapshot, since no metric has ranked them. Use {folder}:latest.")
    if selector == "best":
        return run.best
    if not run.checkpoints:
        return run.latest
    from stylegan.formats._checkpoint_models import newer_checkpoint  # It imports PyTorch.

    return newer_checkpoint(run) or run.latest
