"""Exports a snapshot in the format that the file's suffix names."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from dnnlib.errors import UserError
from dnnlib.files import atomic_write
from dnnlib.notices import notify
from stylegan.formats import onnx_file, rosinality, safetensors_file
from stylegan.formats._pickle_file import write_snapshot


def _write_pickle(path: str | os.PathLike[str], contents: Mapping[str, Any]) -> None:
    if contents["D"] is None:
        notify("Note: there is no discriminator. NVIDIA's code can sample from this file, but cannot resume from it.")
    write_snapshot(path, contents)


def _write_safetensors(path: str | os.PathLike[str], contents: Mapping[str, Any]) -> None:
    with atomic_write(path) as file:
        file.write(safetensors_file.encode(contents))


def _write_rosinality(path: str | os.PathLike[str], contents: Mapping[str, Any]) -> None:
    with atomic_write(path) as file:
        torch.save(rosinality.checkpoint_of(contents), file)


# These formats store the networks. ONNX stores a graph of the generator, and so takes a truncation too.
_WRITERS = {".pkl": _write_pickle, ".safetensors": _write_safetensors, ".pt": _write_rosinality}
SUFFIXES = (*_WRITERS, ".onnx")


def export_snapshot(path: str | os.PathLike[str], contents: Mapping[str, Any], truncation_psi: float = 1) -> None:
    """Save a snapshot in the format that the suffix of `path` names.

    Args:
        path: A `.pkl` for NVIDIA's format, a `.safetensors`, a `.pt` for rosinality/stylegan2-pytorch, or an `.onnx`.
        contents: A dict as `read_snapshot` returns it.
        truncation_psi: The truncation to build into an `.onnx` file. The other formats accept only 1.
    """
    suffix = check_suffix(path)
    if contents["G_ema"] is None:
        raise UserError("There is no generator to export. Use a file that has one.")
    if suffix == ".onnx":
        error = onnx_file.write_onnx(path, contents["G_ema"], truncation_psi)
        notify(f"Under ONNX Runtime, its images are within {error:.1g} of PyTorch's.")
    elif truncation_psi != 1:
        raise UserError(f"Only .onnx files have their truncation built in. For {suffix}, give --trunc when you sample.")
    else:
        _WRITERS[suffix](path, contents)


def check_suffix(path: str | os.PathLike[str]) -> str:
    """Return the suffix of `path` in lower case. Raises `UserError` unless it is one of `SUFFIXES`."""
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise UserError(f"The suffix of {path} names no format. Use one of {', '.join(SUFFIXES)}.")
    return suffix
