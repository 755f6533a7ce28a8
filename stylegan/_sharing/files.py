"""Exporting a model as one file."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from dnnlib.errors import UserError
from dnnlib.notices import notify
from stylegan._sharing.privacy import without_paths
from stylegan.formats import onnx_file
from stylegan.formats._standard_twins import with_standard_twins
from stylegan.formats.snapshot import check_suffix, export_snapshot


def export_file(
    path: str | os.PathLike[str],
    contents: Mapping[str, Any],
    *,
    generator_only: bool = False,
    truncation_psi: float = 1,
    onnx_inputs: str | Sequence[str] | None = None,
) -> None:
    """Save a snapshot without its local paths, in the format that the suffix selects."""
    suffix, G = check_suffix(path), contents["G_ema"]
    if onnx_inputs is not None and G is not None:
        if suffix != ".onnx":
            raise UserError(f"Only an .onnx file has a choice of inputs, and {path} is not one. Leave them out.")
        error = onnx_file.write_onnx(path, G, truncation_psi, onnx_inputs)
        notify(f"Under ONNX Runtime, its images are within {error:.1g} of PyTorch's.")
        return
    if generator_only:
        # Our safetensors reader derives G from G_ema. The readers of the other formats require both.
        networks = {"G": None if suffix == ".safetensors" else G, "D": None, "G_ema": G, "augment_pipe": None}
        contents = networks | {"training_set_kwargs": contents.get("training_set_kwargs")}
    # These formats store no code, so a fork's classes become ours. A .pkl keeps the original classes.
    if suffix in (".safetensors", ".pt"):
        contents = with_standard_twins(contents)
    export_snapshot(path, without_paths(contents), truncation_psi)
