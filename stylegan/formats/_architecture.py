"""Infers a generator's constructor arguments from the names and shapes of its tensors."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from stylegan._shapes import base_keyword
from stylegan.formats.assembly import not_standard, pyramid_widths
from stylegan.networks import stylegan3

_CRITICAL_LAYERS, _FIRST_CUTOFF = 2, 2  # These are StyleGAN3's defaults, which its tensors do not show.


def generator_arguments(cls: type, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Return the keywords with which `cls`, the generator of either family, has tensors like these."""
    synthesis_arguments = _stylegan3_arguments if cls is stylegan3.Generator else _stylegan2_arguments
    try:
        return _mapping_arguments(tensors) | synthesis_arguments(tensors)
    except KeyError as error:
        raise not_standard(cls, f"has no {error.args[0]}") from error


def _mapping_arguments(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    depth = sum(bool(re.fullmatch(r"mapping\.fc\d+\.weight", name)) for name in tensors)
    (width, inputs), w_dim = tensors["mapping.fc0.weight"].shape, len(tensors["mapping.w_avg"])
    embedding, c_dim = tensors["mapping.embed.weight"].shape if "mapping.embed.weight" in tensors else (0, 0)
    widths = {"embed_features": embedding or w_dim, "layer_features": width}
    mapping = {"num_layers": depth} | {name: value for name, value in widths.items() if value != w_dim}
    return {"z_dim": inputs - embedding, "c_dim": c_dim, "w_dim": w_dim, "mapping_kwargs": mapping}


def _stylegan2_arguments(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    sides = {4} | {int(match[1]) for name in tensors if (match := re.match(r"synthesis\.b(\d+)\.", name))}
    kwargs: dict[str, Any] = {
        "img_resolution": max(sides),
        "img_channels": len(tensors[f"synthesis.b{max(sides)}.torgb.bias"]),
        **pyramid_widths({side: len(tensors[f"synthesis.b{side}.conv1.bias"]) for side in sides}),
        **base_keyword(tuple(tensors["synthesis.b4.const"].shape[1:])),
    }
    if "synthesis.b4.torgb.bias" not in tensors:
        kwargs["architecture"] = "resnet" if "synthesis.b8.skip.weight" in tensors else "orig"
    if "synthesis.b4.conv1.noise_strength" not in tensors:
        kwargs["use_noise"] = False
    return kwargs


def _stylegan3_arguments(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """A layer's name holds its number, its size and its channels, as in `L3_52_512`."""
    found = (re.fullmatch(r"(synthesis\.L(\d+)_(\d+)_(\d+))\.weight", name) for name in tensors)
    layers = sorted((int(match[2]), int(match[3]), int(match[4]), match[1]) for match in found if match)
    if len(layers) < _CRITICAL_LAYERS + 2:
        raise KeyError("complete set of synthesis layers")
    *hidden, (_, side, channels, _) = layers
    kwargs = {"img_resolution": side, "img_channels": channels, "num_layers": len(hidden)}
    kwargs |= _stylegan3_widths([width for _, _, width, _ in hidden], side)
    if (kernel := tensors[f"{hidden[0][3]}.weight"].shape[-1]) != 3:
        kwargs["conv_kernel"] = kernel
    if tensors[f"{hidden[0][3]}.down_filter"].ndim == 2:
        kwargs["use_radial_filters"] = True
    return kwargs


def _stylegan3_widths(widths: list[int], side: int) -> dict[str, int]:
    """Infer `channel_base` and `channel_max` from the number of channels in each layer.

    A layer has `channel_base / 2 / cutoff` channels, rounded and capped at `channel_max`. Of the bases that fit all the
    layers, this chooses the one with the most trailing zero bits.
    """
    steps, most = len(widths) - _CRITICAL_LAYERS, max(widths)
    cutoffs = [_FIRST_CUTOFF * (side / 2 / _FIRST_CUTOFF) ** min(index / steps, 1) for index in range(len(widths))]
    least = max((2 * width - 1) * cutoff for width, cutoff in zip(widths, cutoffs, strict=True))
    limits = [(2 * width + 1) * cutoff for width, cutoff in zip(widths, cutoffs, strict=True) if width < most]
    limit = int(min(limits, default=max(2 * least, 64 * most)))
    # The limit itself lies halfway between two widths, and may round to the wrong one.
    bases = (top >> bits << bits for bits in range(limit.bit_length(), -1, -1) for top in (limit, limit - 1))
    fitting = (base for base in bases if [round(min(base / 2 / cutoff, most)) for cutoff in cutoffs] == widths)
    return {"channel_base": next(fitting, limit), "channel_max": most}
