"""Accepts images that a Python program holds: an array, a tensor, a list or a PyTorch dataset.

They are written once to the cache, under a hash of their content. From there they are read like any other source, so
that other processes, metrics and resumed runs find the same images.
"""

import hashlib
import io
import json
import os
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from dnnlib.errors import InputError, UserError
from dnnlib.files import make_cache_dir_path
from stylegan.data import arrays, labels
from stylegan.data.dataset import Dataset

_KINDS = "a PIL image, or an array or tensor of shape [H, W], [H, W, C] or [C, H, W] with up to 4 channels"


def as_path(data: Any) -> str:
    """Write the images to the cache, and return the path of that file. A path or a URL is returned unchanged."""
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    if isinstance(data, np.ndarray | torch.Tensor):
        return _stored("array.npy", lambda path: _write_stack(path, _as_array(data)))
    if isinstance(data, tuple) and len(data) == 2 and _is_stack(data[0]) and not _is_stack(data[1]):
        if len(data[0]) != len(data[1]):
            raise UserError(
                f"There are {len(data[0])} images and {len(data[1])} labels. Give one label for each image."
            )
        data = list(zip(*data, strict=True))
    if isinstance(data, torch.utils.data.DataLoader):
        raise UserError("The trainer makes its own batches. Give the loader's dataset instead of the loader.")
    if not isinstance(data, Sized) or isinstance(data, Mapping):
        raise UserError(
            f"A {type(data).__name__} cannot be used as data. Give a path, an array, a list of images, or a dataset "
            "that has a length."
        )
    return _stored(f"{type(data).__name__}.zip", lambda path: _write_items(path, data))


def _stored(name: str, write: Callable[[Path], None]) -> str:
    root = Path(make_cache_dir_path("datasets", "from-python"))
    partial = root / f".{uuid.uuid4().hex}.partial"
    try:
        root.mkdir(parents=True, exist_ok=True)
        write(partial)
        with partial.open("rb") as file:
            path = root / hashlib.file_digest(file, "sha256").hexdigest()[:16] / name
        if not path.exists():  # Replacing the file would invalidate the pixels that were prepared from it.
            path.parent.mkdir(exist_ok=True)
            partial.replace(path)
    except OSError as error:
        if isinstance(error, InputError) or not str(error.filename or root).startswith(str(root)) or not error.errno:
            raise  # The error comes from the dataset's own code.
        raise InputError(
            f"Cannot copy the images to {root}: {error.strerror}. Set DNNLIB_CACHE_DIR to another folder."
        ) from error
    finally:
        if partial.exists():
            partial.unlink()
    return str(path)


def _write_stack(path: Path, stack: np.ndarray) -> None:
    if not _is_stack(stack) or not len(stack) or stack.dtype.kind not in "biuf":
        raise UserError(
            f"The array holds {stack.dtype} values of shape {list(stack.shape)}. A stack of images is [N, H, W], "
            "[N, H, W, C] or [N, C, H, W] numbers, with up to 4 channels."
        )
    with path.open("wb") as file:
        np.save(file, stack)


def _write_items(path: Path, data: Any) -> None:
    entries = []
    with zipfile.ZipFile(path, "w") as archive, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # A dataset with random transforms then gives the same images again.
        for index, item in enumerate(_items(data)):
            image, label = _image_and_label(item)
            suffix, contents = _encoded(image, index)
            entries.append((name := f"item{index:08d}{suffix}", label))
            # Members get no timestamp, so that the same images give the same file.
            archive.writestr(zipfile.ZipInfo(name), contents)
        if not entries:
            raise UserError("The dataset is empty. Give one that has images.")
        if any(label is not None for _, label in entries):
            if isinstance(data, Dataset) and data.has_onehot_labels:
                entries = [(name, label.index(1)) for name, label in entries]
            names = getattr(data, "class_names", None) or getattr(data, "classes", None)
            record = {"labels": entries, "class_names": list(map(str, names)) if names is not None else None}
            archive.writestr(zipfile.ZipInfo(labels.FILE_NAME), json.dumps(record))


def _items(data: Any) -> Iterator[Any]:
    if isinstance(data, torch.utils.data.IterableDataset) or not hasattr(data, "__getitem__"):
        return iter(data)
    return (data[index] for index in range(len(data)))


def _image_and_label(item: Any) -> tuple[Any, Any]:
    """Split a dataset's item. The label is a number, a name, a list of numbers, or `None`."""
    if isinstance(item, Mapping):
        item = item.get("image", item), item.get("label")
    image, label = (*item, None)[:2] if isinstance(item, tuple | list) else (item, None)
    if isinstance(label, torch.Tensor | np.ndarray | np.generic):
        label = label.tolist() if label.ndim <= 1 else None  # A larger array, such as a mask, is not a label.
    is_label = isinstance(label, int | float | str) or (
        isinstance(label, list | tuple) and label and all(isinstance(value, int | float) for value in label)
    )
    return image, label if is_label else None


def _encoded(image: Any, index: int) -> tuple[str, bytes]:
    buffer = io.BytesIO()
    if isinstance(image, Image.Image):
        upright = ImageOps.exif_transpose(image)
        if "transparency" in upright.info:  # Only PNG holds a transparent colour, or a palette with several.
            upright.save(buffer, "PNG", compress_level=1)
            return ".png", buffer.getvalue()
        if upright.mode == "P" and upright.has_transparency_data:
            upright = upright.convert("RGBA")
        upright.save(buffer, "TIFF", compression="raw")  # TIFF can hold every mode, and the colour profile.
        return ".tif", buffer.getvalue()
    if not isinstance(image, np.ndarray | torch.Tensor) or not arrays.is_picture(image.shape):
        shape = f" of shape {list(image.shape)}" if hasattr(image, "shape") else ""
        raise UserError(f"Item {index} of the data is a {type(image).__name__}{shape}. An image is {_KINDS}.")
    np.save(buffer, _as_array(image))
    return ".npy", buffer.getvalue()


def _is_stack(value: Any) -> bool:
    if not isinstance(value, np.ndarray | torch.Tensor):
        return False
    return value.ndim in (3, 4) and arrays.is_picture(value.shape[1:]) and (value.ndim == 4 or value.shape[2] > 4)


def _as_array(values: np.ndarray | torch.Tensor) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.ascontiguousarray(values)
