"""From a file to a generator that is ready to call, and back."""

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
    """Open the averaged generator `G_ema` in any supported file. It is frozen, and in evaluation mode.

    Args:
        source: A path, a URL, a published name, `"hf://owner/name"`, or a folder that `share` wrote. A run, or a
            folder of runs, stands for its newest snapshot, and `"RUN:best"` for its best one.
        device: `cpu`, `cuda`, `mps`, or `auto` for the fastest of those.
        trust_code: Allow code that the file carries or names. Without it, none is run.
        channel_order: `rgb` or `bgr`, for an MMGeneration file whose colours come out wrong.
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
    """From a snapshot's `training_set_kwargs`, for a generator that has no record of its own."""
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
    """Save a generator alone, as one file. `stylegan.share` writes a folder with a model card and a web page.

    Args:
        path: Its suffix names the format: `.safetensors`, `.pkl`, `.onnx`, or `.pt` for rosinality's code.
        G: The generator.
        truncation_psi: The truncation to build in, which only `.onnx` can.
        onnx_inputs: What an `.onnx` graph takes: `"z"`, which is the default, `"w"`, `"z,truncation"` or
            `"w,truncation"`.
    """
    export_file(path, {"G_ema": G}, generator_only=True, truncation_psi=truncation_psi, onnx_inputs=onnx_inputs)
