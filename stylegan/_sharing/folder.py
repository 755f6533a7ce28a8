"""The folder of a shared model, which has the layout of a Hugging Face model repository."""

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dnnlib import text
from dnnlib.errors import InputError, UserError
from dnnlib.notices import some_of
from stylegan._sharing import page
from stylegan._sharing.hub import WEIGHTS
from stylegan.runs import holds_runs

CARD, CONFIG, GRID = "README.md", "config.json", "samples.png"
FILES = (WEIGHTS, CARD, GRID, *page.FILES, CONFIG)
LIBRARY = "stylegan-evergreen"

_VERSION = 1


def read_config(path: Path | None) -> dict[str, Any]:
    """Read the folder's config.json. The result is empty if the file is missing or belongs to another program."""
    config = text.read_json(path) if path and path.is_file() else None
    if not isinstance(config, dict) or config.get("library_name") != LIBRARY:
        return {}
    if config.get("version") != _VERSION:
        raise InputError(f"{path} has version {config.get('version')}, and this release reads {_VERSION}. Upgrade.")
    return config


def check_free(folder: Path) -> None:
    """Raise `UserError` if exporting to `folder` would replace anything but the unedited files of an earlier export."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, not a folder. Choose another place.")
    if holds_runs(str(folder)):
        raise UserError(f"{folder} holds a training run. Give the shared model a folder of its own.")
    config = read_config(folder / CONFIG)
    written = config.get("sha256", {})
    present = [name for name in FILES if (folder / name).exists() and not (name == CONFIG and config)]
    if others := [name for name in present if _digest(folder / name) != written.get(name)]:
        raise UserError(
            f"{folder} has {some_of(others, 8)}, edited since the last export or not written by one. To lose nothing, "
            f"move {'it' if len(others) == 1 else 'them'} away, or choose another folder."
        )


@contextlib.contextmanager
def writing(folder: Path, history: Mapping[str, Any]) -> Iterator[Path]:
    """Yield a staging folder, whose files move to `folder` if the block succeeds. Other files are left alone."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=folder) as name:
            yield (stage := Path(name))
            digests = {path.name: _digest(path) for path in sorted(stage.iterdir())}
            config = {"library_name": LIBRARY, "version": _VERSION, "history": history, "sha256": digests}
            (stage / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
            check_free(folder)  # Checked again, because the export may have taken minutes.
            for name in FILES:
                if (stage / name).exists():
                    (stage / name).replace(folder / name)
                else:
                    (folder / name).unlink(missing_ok=True)  # An earlier export's page would show the earlier model.
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
