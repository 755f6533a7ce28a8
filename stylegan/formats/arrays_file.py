"""`.npz` files: NumPy arrays by name, without pickles."""

import os
import zipfile
import zlib

import numpy as np

from dnnlib.errors import InputError
from dnnlib.files import atomic_write


def read_array(path: str | os.PathLike[str], name: str, advice: str) -> np.ndarray:
    """As float64. `advice` says what the file should be."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
            values = np.lib.format.read_array(member, allow_pickle=False).astype(np.float64)
    except (OSError, KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}. {advice}") from error
    if not np.isfinite(values).all():
        raise InputError(f"The {name} in {path} has values that are not finite. {advice}")
    return values


def write_arrays(path: str | os.PathLike[str], **arrays: np.ndarray) -> None:
    with atomic_write(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
