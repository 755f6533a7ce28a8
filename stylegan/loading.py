"""Loading a generator from a model file, and exporting it to one."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from dnnlib.errors import InputError
from stylegan._protocol import Generator
from stylegan._sharing.files import export_file
from stylegan.choices import TRANSFORMS
from stylegan.cross_check import cross_check
from stylegan.devices import pick_device
from stylegan.formats.snapshot import read_snapshot


def load(
    source: str | os.PathLike[str],
    device: str | torch.device = "cpu",
    *,
    trust_code: bool | None = None,
    channel_order: str | None = None,
) -> Generator:
    """Load the generator from a model file in any supported format.

    Args:
        source: A path, a URL, the name of a published model, `"hf://owner/name"`, or a folder that `share` wrote. A
            run, or a folder of runs, means its newest snapshot, and `"RUN:best"` means its best one.
        device: `cpu`, `cuda`, `mps`, or `auto` for the fastest one available.
        trust_code: Allow running the code that the file contains or refers to. Without this, no such code is run.
        channel_order: `rgb` or `bgr`, for an MMGeneration file whose colours come out wrong.

    Returns:
        The file's `G_ema`, the moving average of the generator's weights, in evaluation mode and without gradients.

    Raises:
        dnnlib.errors.UserError: The model cannot be found or read, or the device cannot be used.
    """
    target = pick_device(device)
    contents = read_snapshot(source, trust_code=trust_code, channel_order=channel_order, needs_discriminator=False)
    if (G := contents["G_ema"]) is None:
        raise InputError(f"{source} has no generator. Use legacy.load_network_pkl to get at its other networks.")
    if not hasattr(G, "framing") and (framing := _framing_of(contents["training_set_kwargs"])):
        G.framing = framing
    cross_check(G.requires_grad_(False).eval().to(target))
    return G


def _framing_of(keywords: Any) -> list[Any] | None:
    """Return how the training images were cropped or padded, according to a snapshot's `training_set_kwargs`."""
    if isinstance(keywords, Mapping) and keywords.get("resize") and keywords.get("transform") in TRANSFORMS[1:]:
        return [keywords["transform"], keywords.get("padding"), None]
    return None


def export(
    path: str | os.PathLike[str],
    G: Generator | torch.nn.Module,
    *,
    truncation_psi: float = 1,
    onnx_inputs: str | Sequence[str] | None = None,
) -> None:
    """Save a generator as one file. To write a folder with a model card and a web page instead, use `share`.

    Args:
        path: The file to write. Its suffix selects the format: `.safetensors`, `.pkl`, `.onnx`, or `.pt` for
            rosinality's stylegan2-pytorch.
        G: The generator.
        truncation_psi: The truncation to build into the model. Only `.onnx` supports this.
        onnx_inputs: The inputs of an `.onnx` graph: `"z"`, which is the default, `"w"`, `"z,truncation"` or
            `"w,truncation"`.
    """
    export_file(path, {"G_ema": G}, generator_only=True, truncation_psi=truncation_psi, onnx_inputs=onnx_inputs)
