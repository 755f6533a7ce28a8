"""Checkpoints of MMGeneration. Its StyleGAN2 is rosinality's under other names, and its StyleGAN3 nearly ours."""

import ast
import contextlib
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dnnlib.notices import notify_once
from stylegan.formats import rosinality
from stylegan.formats.assembly import assemble, not_standard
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
_CRITICAL_LAYERS, _FIRST_CUTOFF = 2, 2


def is_checkpoint(stored: Mapping[Any, Any]) -> bool:
    return any(str(name).startswith(tuple(PREFIXES.values())) for name in stored.get("state_dict", stored))


def read(checkpoint: Mapping[str, Any], name: str, channel_order: str) -> dict[str, Any]:
    """Networks that make and take RGB. `channel_order` says what the stored ones do; `auto` asks the stored config."""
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
        if not name.startswith("ada_aug."):  # Its discriminator holds the augmentation.
            renamed[name] = tensor
    return renamed


def _read_stylegan3(state: Mapping[str, Tensor]) -> stylegan3.Generator:
    tensors = {re.sub(r"^style_mapping\.", "mapping.", name): tensor for name, tensor in state.items()}
    found = (re.fullmatch(r"synthesis\.L(\d+)_(\d+)_(\d+)\.weight", name) for name in tensors)
    layers = sorted((int(match[1]), int(match[2]), int(match[3]), match[0]) for match in found if match)
    if len(layers) < _CRITICAL_LAYERS + 2 or "mapping.fc0.weight" not in tensors:
        raise not_standard(stylegan3.Generator, "lacks layers")
    *hidden, (_, side, channels, _) = layers
    embed, first = tensors.get("mapping.embed.weight"), tensors["mapping.fc0.weight"]
    kwargs = {
        "z_dim": first.shape[1] - (0 if embed is None else len(embed)),
        "c_dim": 0 if embed is None else embed.shape[1],
        "w_dim": len(first),
        "img_resolution": side,
        "img_channels": channels,
        "mapping_kwargs": {"num_layers": sum(bool(re.fullmatch(r"mapping\.fc\d+\.bias", name)) for name in tensors)},
        **_band_widths([width for _, _, width, _ in hidden], side),
        "num_layers": len(hidden),
        "conv_kernel": tensors[hidden[0][3]].shape[-1],
        "use_radial_filters": any(name.endswith("down_filter") and t.ndim == 2 for name, t in tensors.items()),
    }
    return assemble(stylegan3.Generator, kwargs, tensors)


def _band_widths(widths: list[int], side: int) -> dict[str, int]:
    """Widths are `channel_base / 2 / cutoff`, rounded and capped. Of the bases that fit, this takes the roundest."""
    steps, most = len(widths) - _CRITICAL_LAYERS, max(widths)
    cutoffs = [_FIRST_CUTOFF * (side / 2 / _FIRST_CUTOFF) ** min(index / steps, 1) for index in range(len(widths))]
    least = max((2 * width - 1) * cutoff for width, cutoff in zip(widths, cutoffs, strict=True))
    limits = [(2 * width + 1) * cutoff for width, cutoff in zip(widths, cutoffs, strict=True) if width < most]
    limit = int(min(limits, default=max(2 * least, 64 * most)))
    bases = (limit >> bits << bits for bits in range(limit.bit_length(), -1, -1))
    return {"channel_base": next((base for base in bases if base >= least), limit), "channel_max": most}


def _trained_in_bgr(config: str) -> set[str]:
    """The config is Python, and is only parsed. Its validation data is often RGB when its training data is not."""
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
