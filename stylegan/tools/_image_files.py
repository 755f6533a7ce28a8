"""Naming and writing the files of generated images, with metadata that records how they were made."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import numpy as np

from dnnlib.errors import UserError
from stylegan import _deep_images
from stylegan._protocol import Generator
from stylegan._run_summary import runs_in
from stylegan.choices import IMAGE_FORMATS
from stylegan.formats import _resolver
from stylegan.images import _read_record, save_image
from stylegan.runs import Run

_RESERVED_ON_WINDOWS = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)


def model_name(source: str) -> str:
    """Return the model's file name, preceded by its run's name if it has one, without the rest of the path."""
    if (path := _resolver.named_path(source)) is None:
        return source if source.startswith("hf://") else PurePosixPath(urlsplit(source).path).name
    folder = path.absolute().parent
    return f"{folder.name}/{path.name}" if runs_in(str(folder)) == [Run(folder)] else path.name


def file_name_for(text: str) -> str:
    """Turn text into a name that is valid on every file system and harmless in a shell or spreadsheet."""
    name = re.sub(r"[^\w-]+", "_", text).strip("_-")[:48] or "unnamed"
    return f"{name}_" if _RESERVED_ON_WINDOWS.fullmatch(name) else name


def distinct_file_names(texts: list[str]) -> list[str]:
    """Turn texts into file names that are distinct even on a case-insensitive file system."""
    names: dict[str, str] = {}
    for text in texts:
        name, number = file_name_for(text), 1
        while name.casefold() in names:
            number += 1
            name = f"{file_name_for(text)}_{number}"
        names[name.casefold()] = name
    return list(names.values())


def note_of(path: Path) -> Path:
    """Return the hidden file that records the class of an .npy image, since that format has no metadata."""
    return path.with_name(f".{path.name}.class")


def recorded_class(path: Path) -> str | None:
    if path.suffix != ".npy":
        return _read_record(path).get("Class")
    return note_of(path).read_text("utf-8") if note_of(path).exists() else None


class ImageWriter:
    """Saves images in one format. Pass its `data_units` to `generate`, so that the images are in the right units."""

    def __init__(self, G: Generator, kind: str) -> None:
        if kind not in IMAGE_FORMATS:
            raise UserError(f"There is no format {kind!r}. Choose from {', '.join(IMAGE_FORMATS)}.")
        self._kind, self._window = kind, _deep_images.value_range(G)
        self.suffix, self.data_units = f".{kind.removesuffix('16')}", kind in ("png16", "npy")

    def save(self, pixels: np.ndarray, path: Path, record: Mapping[str, object]) -> None:
        """Save an image with the entries of `record` that are not `None`. An .npy file cannot store them."""
        texts = {"Software": "Evergreen StyleGAN"} | {key: str(v) for key, v in record.items() if v is not None}
        if self._kind == "png16":
            _deep_images.save_png16(pixels, self._window, path, texts)
        elif self._kind == "npy":
            _deep_images.save_npy(pixels, path)
        else:
            save_image(pixels, path, texts)

    def as_bytes(self, pixels: np.ndarray) -> np.ndarray:
        return _deep_images.to_bytes(pixels, self._window) if self.data_units else pixels
