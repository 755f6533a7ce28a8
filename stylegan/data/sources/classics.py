"""Reads the original files of MNIST and CIFAR-10, which are small enough to hold in memory."""

import functools
import gzip
import math
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dnnlib.errors import InputError
from stylegan.data import labels, limits
from stylegan.data.errors import damaged_file
from stylegan.data.handles import Reopening
from stylegan.data.sources import tars
from stylegan.data.sources.base import Numbered, Source, file_state
from stylegan.formats import safe_pickle

IDX_IMAGES = re.compile(r"images[-.]idx3-ubyte(\.gz)?$")
CIFAR_FOLDER = "cifar-10-batches-py"

Contents = tuple[np.ndarray, labels.Labels | None]


class InMemory(Source):
    """A source whose images and labels are all loaded at once, by `read(path, location)`."""

    def __init__(self, name: str, location: str, path: Path, read: Callable[[Path, str], Contents]) -> None:
        self.name, self.location, self._path = name, location, path
        self._contents = Reopening(read, path, location)
        self.names = Numbered(len(self._contents.get()[0]))

    def open(self, index: int) -> np.ndarray:
        return self._contents.get()[0][index]

    def state(self) -> object:
        return file_state(self._path)

    def labels(self, kept: np.ndarray) -> labels.Labels | None:
        found = self._contents.get()[1]
        return found and found._replace(values=found.values[kept])

    def close(self) -> None:
        self._contents.close()


def pad_to_power_of_two(images: np.ndarray) -> np.ndarray:
    """Add a black border to the last two axes, so that 28 px digits become 32 px."""
    side = 1 << (max(images.shape[-2:]) - 1).bit_length()
    borders = [((side - length) // 2, (side - length + 1) // 2) for length in images.shape[-2:]]
    return np.pad(images, [(0, 0)] * (images.ndim - 2) + borders)


def read_idx(path: Path, location: str) -> Contents:
    """Read an image file in MNIST's IDX format, and the label file beside it if there is one."""
    images = _idx_array(path, 3)
    beside = path.with_name(re.sub(r"images([-.])idx3", r"labels\1idx1", path.name))
    if beside == path or not beside.exists():
        return pad_to_power_of_two(images), None
    classes = _idx_array(beside, 1)
    if len(classes) != len(images):
        raise InputError(f"{beside} has {len(classes)} labels for {len(images)} images. Put the right file there.")
    return pad_to_power_of_two(images), labels.Labels(classes.astype(np.int64))


def _idx_array(path: Path, rank: int) -> np.ndarray:
    with path.open("rb") as raw:
        file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        try:
            magic, *shape = np.frombuffer(file.read(4 * (rank + 1)), ">u4", rank + 1).tolist()
            if magic != 0x800 + rank:
                raise ValueError("it is not in MNIST's format")
            limits.check_unpacked(math.prod(shape), path)
            data = bytearray()  # This grows with the data that is read, since the header may claim any size.
            for block in iter(functools.partial(file.read, 2**24), b""):
                data += block
                if len(data) > math.prod(shape):
                    break
            return np.frombuffer(data, np.uint8).reshape(shape)
        except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise damaged_file(path, error) from error


def read_cifar(path: Path, location: str) -> Contents:
    """Read CIFAR-10's five training batches. They are pickles, which are parsed without running any code."""
    parts = {}
    for name, content in tars.members(path, location):
        if content and re.fullmatch(r"data_batch_[1-5]|batches\.meta", short := name.rpartition("/")[2]):
            try:
                parts[short] = {_text(key): value for key, value in safe_pickle.load_data(content).items()}
            except Exception as error:  # A parser fed arbitrary bytes can fail in any way.
                raise InputError(
                    f"{name} in {location} is not CIFAR-10's ({type(error).__name__}: {error}). Nothing in it was run. "
                    "Download the archive again."
                ) from error
    try:
        batches = [parts[f"data_batch_{number}"] for number in range(1, 6)]
        images = np.concatenate([batch["data"].reshape(len(batch["labels"]), 3, 32, 32) for batch in batches])
        names = [_text(name) for name in parts.get("batches.meta", {}).get("label_names", ())]
        return images, labels.from_values(
            np.concatenate([batch["labels"] for batch in batches]), names or None, location
        )
    except (KeyError, ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{location} is not all of CIFAR-10 ({error!r}). Download the archive again.") from error


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value
