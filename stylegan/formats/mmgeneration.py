"""Reads MMGeneration checkpoints.

Its StyleGAN2 has the same tensors as rosinality's under other names, and its StyleGAN3 has nearly our names.
"""

import ast
import contextlib
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dnnlib.notices import notify_once
from stylegan.formats import rosinality
from stylegan.formats._architecture import generator_arguments
from stylegan.formats.assembly import assemble
from stylegan.networks import stylegan3

PREFIXES = {"G": "generator.", "D": "discriminator.", "G_ema": "generator_ema."}

_TO_ROSINALITY = (
    (r"^style_mapping\.", "style."),
    (r"^constant_input\.", "input."),
    ("^injected_noise_", "noises.noise_"),
    (r"\.style_modulation\.", ".modulation."),
    (r"\.noise_injector\.", ".noise."),
    (r"(?<=\.\d)\.conv\.weight_orig$|\.linear\.weight_orig$", ".weight"),
)


def is_checkpoint(stored: Mapping[Any, Any]) -> bool:
    """Whether the dict in a `torch.save` file has MMGeneration's keys."""
    return any(str(name).startswith(tuple(PREFIXES.values())) for name in stored.get("state_dict", stored))


def read(checkpoint: Mapping[str, Any], name: str, channel_order: str) -> dict[str, Any]:
    """Return the checkpoint's networks, converted to RGB.

    `channel_order` is the order that the stored networks use: `rgb`, `bgr`, or `auto` to infer it from the config in
    the checkpoint. `name` is used in messages.
    """
    networks: dict[str, Any] = {}
    for key, prefix in PREFIXES.items():
        stored = checkpoint.get("state_dict", checkpoint).items()
        state = {n.removeprefix(prefix).removeprefix("module."): t for n, t in stored if n.startswith(prefix)}
        if "synthesis.input.freqs" in state:
            networks[key] = _read_stylegan3(state)
        elif state and key == "D":
            networks[key] = rosinality.read_discriminator(_renamed(state, is_generator=False))
        elif state:
            networks[key] = rosinality.read_generator(_renamed(state, is_generator=True))

    in_bgr = set(networks) if channel_order == "bgr" else set()
    if channel_order == "auto":
        in_bgr = _trained_in_bgr(str(checkpoint.get("meta", {}).get("config", "")))
    in_bgr = {key for key in in_bgr & networks.keys() if networks[key].img_channels == 3}
    for key in in_bgr:
        _exchange_red_and_blue(networks[key])
    if in_bgr - {"D"} and channel_order == "auto":
        notify_once(
            f"Note: MMGeneration trains on BGR, so {name} was converted to RGB. If red and blue come out exchanged, "
            "add --channel-order=rgb."
        )
    return networks


def _renamed(state: Mapping[str, Tensor], is_generator: bool) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in state.items():
        if is_generator:
            name = name.replace(".conv.weight_orig", ".conv.weight")
        for pattern, replacement in _TO_ROSINALITY:
            name = re.sub(pattern, replacement, name)
        if not name.startswith("ada_aug."):  # MMGeneration keeps the augmentation inside the discriminator.
            renamed[name] = tensor
    return renamed


def _read_stylegan3(state: Mapping[str, Tensor]) -> stylegan3.Generator:
    tensors = {re.sub(r"^style_mapping\.", "mapping.", name): tensor for name, tensor in state.items()}
    return assemble(stylegan3.Generator, generator_arguments(stylegan3.Generator, tensors), tensors)


def _trained_in_bgr(config: str) -> set[str]:
    """Return the keys of the networks that use BGR, according to the config.

    The config is Python source, which is parsed and never run. Only its training pipeline counts, because validation
    data is often RGB when the training data is not.
    """
    parts = []
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(config)):
            is_pipeline = isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "train_pipeline"
            if is_pipeline or (isinstance(node, ast.keyword) and node.arg == "train"):
                parts.append(ast.unparse(node))
    training = max(parts, key=lambda part: ("to_rgb" in part, part.startswith("train=")), default=None)

    def is_on(option: str, text: str) -> bool:
        return bool(re.search(rf"""\b{option}["']?\s*[=:]\s*True""", text))

    if is_on("to_rgb", config if training is None and "val" not in config else training or ""):
        return set()
    generators = set() if is_on("rgb2bgr", config) else {"G", "G_ema"}
    return generators | (set() if is_on("input_bgr2rgb", config) else {"D"})


@torch.no_grad()
def _exchange_red_and_blue(network: nn.Module) -> None:
    for name, layer in network.named_modules():
        if name.endswith("fromrgb"):
            layer.weight.copy_(layer.weight.flip(1))
        elif name.endswith("torgb") or getattr(layer, "is_torgb", False):
            layer.weight.copy_(layer.weight.flip(0))
            layer.bias.copy_(layer.bias.flip(0))
