"""The models that the explorer may open. The page refers to them by label, and never sends a path."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from dnnlib.errors import UserError
from stylegan._protocol import Generator
from stylegan.data.sources.base import file_state
from stylegan.formats._resolver import named_path
from stylegan.loading import load
from stylegan.runs import MODEL_SUFFIXES, Run
from stylegan.tools._image_files import model_name

_KEPT_MODELS = 4  # Two tabs that each compare two.


@dataclass
class Model:
    label: str
    G: Generator
    folder: Path | None  # The folder of the model's run, if the explorer was given that folder.
    directions: dict[str, Tensor] = field(default_factory=dict)  # A cache for `edit_offset`.
    name: str = ""  # The name that is recorded in saved images.
    file_state: object = None  # It changes when the file is written again, as network-best.pkl is.

    @property
    def key(self) -> object:
        return self.label, self.file_state


class ModelStore:
    """Lists the model files in the given sources, and keeps the most recently used ones loaded."""

    def __init__(self, sources: Sequence[str | os.PathLike[str]], device: torch.device) -> None:
        self._sources, self._device = [os.fspath(source) for source in sources], device
        self._open: dict[str, Model] = {}  # In order of use, the most recent last.
        # Caches `_entries`, so that a redraw does not search the folders.
        self._known: dict[str, tuple[str, Path | None]] = {}
        for source in self._sources:
            if (path := named_path(source)) and not path.exists():
                raise UserError(f"{source} does not exist. Give model files, or folders of models or runs.")
        if not self.labels():
            raise UserError(f"There is no model in {', '.join(self._sources)}. Give the folder of a training run.")

    def labels(self) -> list[str]:
        """List the models, newest first. Folders are searched again, which finds the new snapshots of a live run."""
        return list(self._entries())

    def open(self, label: str) -> Model:
        """Return a loaded model. The last few stay available even if training has since deleted their files."""
        model, entry = self._open.pop(label, None), self._known.get(label) or self._entries().get(label)
        path = entry and named_path(entry[0])
        state = file_state(path) if path and path.exists() else None
        if model is None or (state and state != model.file_state):
            if entry is None or (path and not state):
                raise UserError("That model is no longer there. Refresh the list.")
            self._open = dict(list(self._open.items())[1 - _KEPT_MODELS :])
            model = Model(label, load(entry[0], self._device), entry[1], name=model_name(entry[0]), file_state=state)
        self._open[label], self._known[label] = model, entry  # type: ignore[assignment]
        return model

    def _entries(self) -> dict[str, tuple[str, Path | None]]:
        """Return the source and the run folder of each model, by its label."""
        entries: dict[str, tuple[str, Path | None]] = {}
        for source in self._sources:
            if (folder := named_path(source)) and folder.is_dir():
                for path in sorted(_models_below(folder), reverse=True):
                    label = path.relative_to(folder).as_posix() if len(self._sources) == 1 else path.as_posix()
                    entries[_printable(label)] = str(path), path.parent
            else:
                is_choice = folder is not None and source.endswith((":best", ":latest"))
                entries[_printable(source)] = source, folder.parent if folder and is_choice else None
        return entries


def _models_below(folder: Path) -> Iterator[Path]:
    """Yield the model files below `folder`, without checkpoints and without links that lead outside it."""
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        checkpoints = Run(parent).checkpoints
        for path in (Path(parent, name) for name in names):
            is_model = path.suffix.lower() in MODEL_SUFFIXES and path not in checkpoints
            if is_model and path.resolve().is_relative_to(folder.resolve()):
                yield path


def _printable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()
