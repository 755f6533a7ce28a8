"""Reads and writes files of arrays, without running pickles."""

import io
import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from dnnlib.download import open_url
from dnnlib.errors import InputError
from dnnlib.files import atomic_write
from dnnlib.notices import some_of
from stylegan.formats import torch_file


def read_array(path: str | os.PathLike[str], name: str, advice: str) -> np.ndarray:
    """Read the array `name` from an `.npz` file as float64. `advice` is appended to error messages."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
            values = np.lib.format.read_array(member, allow_pickle=False).astype(np.float64)
    except (OSError, KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}. {advice}") from error
    if not np.isfinite(values).all():
        raise InputError(f"The {name} in {path} has values that are not finite. {advice}")
    return values


def read_sole_array(source: str | os.PathLike[str], names: Sequence[str], advice: str) -> tuple[str, np.ndarray]:
    """Read one array from an `.npy`, `.npz` or `torch.save` file. Returns its name and float32 values.

    If the file holds several arrays, the first of `names` that it has is chosen. An array without a name gets an empty
    one. `advice` is appended to error messages.
    """
    try:
        with open_url(source) as file:
            arrays = _arrays(file.read())
        name = next((name for name in names if name in arrays), next(iter(arrays)) if len(arrays) == 1 else None)
        if name is None:
            raise ValueError(f"it holds {some_of(list(map(str, arrays))) or 'nothing'}, and no {' or '.join(names)}")
        values = _as_floats(arrays[name])
    except InputError:
        raise
    except Exception as error:  # A damaged file can make the parsers fail in any way.
        raise InputError(f"Cannot read {source}: {getattr(error, 'strerror', None) or error}. {advice}") from error
    if not np.isfinite(values).all():
        raise InputError(f"{source} has values that are not finite. {advice}")
    return name, values


def _arrays(data: bytes) -> Mapping[str, Any]:
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        return {"": np.load(io.BytesIO(data), allow_pickle=False)}
    if not torch_file.is_torch_file(data):
        raise ValueError("it is neither a NumPy nor a PyTorch file")
    if data.startswith(b"PK") and not any(name.endswith("/data.pkl") for name in _members(data)):
        return np.load(io.BytesIO(data), allow_pickle=False)
    tree, evaluate = torch_file.open_pickle(data, {})
    return contents if isinstance(contents := evaluate(tree), dict) else {"": contents}


def _members(data: bytes) -> list[str]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return archive.namelist()


def _as_floats(value: Any) -> np.ndarray:
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.detach().float().numpy()
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiu":
        raise ValueError("it holds no array of real numbers")
    with np.errstate(over="ignore"):  # Values that overflow become infinite, which the caller refuses.
        return value.astype(np.float32)


def write_arrays(path: str | os.PathLike[str], **arrays: np.ndarray) -> None:
    """Write named arrays to an `.npz` file, which appears whole or not at all."""
    with atomic_write(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
