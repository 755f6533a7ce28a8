"""A bare `G.state_dict()`, as editing and tuning scripts save it. The names and shapes give the architecture."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dnnlib.errors import InputError
from dnnlib.notices import notify_once, some_of
from stylegan._shapes import base_keyword
from stylegan.formats.assembly import assemble, not_standard, pyramid_widths
from stylegan.networks import stylegan2, stylegan3

_CONSTANT, _FREQUENCIES = "synthesis.b4.const", "synthesis.input.freqs"
# Mapping weights are stored divided by their learning-rate multiplier, so the usual 0.01 gives them a spread of 100.
_USUAL_SPREAD = (75, 135)


def find(stored: Mapping[Any, Any]) -> dict[str, Tensor] | None:
    """The generator's tensors, if `stored` is its state dict or has that under some key. An averaged one wins."""
    found = {str(key): tensors for key, value in {"": stored, **stored}.items() if (tensors := _of_a_generator(value))}
    if len(found) > 1 and len(averaged := [key for key in found if "ema" in key.lower()]) == 1:
        return found[averaged[0]]
    if len(found) > 1:
        raise InputError(f"It holds several generators, as {some_of(list(found))}. Save the one that you want alone.")
    return next(iter(found.values()), None)


def _of_a_generator(state: Any) -> dict[str, Tensor] | None:
    if not isinstance(state, Mapping) or not all(isinstance(value, Tensor) for value in state.values()):
        return None
    # DistributedDataParallel and torch.compile put these before every name.
    tensors = {re.sub(r"^(module\.|_orig_mod\.)+", "", str(name)): value for name, value in state.items()}
    return tensors if _CONSTANT in tensors or _FREQUENCIES in tensors else None


def read(tensors: Mapping[str, Tensor], name: str) -> dict[str, Any]:
    """A snapshot with this generator alone. `name` is for messages."""
    is_alias_free = _FREQUENCIES in tensors
    cls = stylegan3.Generator if is_alias_free else stylegan2.Generator
    try:
        kwargs = _mapping_arguments(tensors) | (_stylegan3_arguments if is_alias_free else _stylegan2_arguments)(
            tensors
        )
    except KeyError as error:
        raise not_standard(cls, f"has no {error.args[0]}") from error
    G = assemble(cls, kwargs, tensors, optional=("resample_filter", "input.transform"))
    _check_mapping_rate(G)
    if is_alias_free:
        _check_filters(G, cls, kwargs)
    notify_once(
        f"Note: {name} is a bare state dict, which does not record "
        f"{'the height of the pictures or ' * is_alias_free}the clamp. It is read as NVIDIA's default, with "
        f"{'square pictures, ' * is_alias_free}conv_clamp=256, and a mapping lr_multiplier of 0.01."
    )
    return {"G_ema": G}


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
        **base_keyword(tuple(tensors[_CONSTANT].shape[1:])),
    }
    if "synthesis.b4.torgb.bias" not in tensors:
        kwargs["architecture"] = "resnet" if "synthesis.b8.skip.weight" in tensors else "orig"
    if "synthesis.b4.conv1.noise_strength" not in tensors:
        kwargs["use_noise"] = False
    return kwargs


def _stylegan3_arguments(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """A layer's name holds its number, its size and its channels."""
    found = (re.fullmatch(r"(synthesis\.L(\d+)_(\d+)_(\d+))\.weight", name) for name in tensors)
    layers = sorted((int(match[2]), int(match[3]), int(match[4]), match[1]) for match in found if match)
    if len(layers) < 2:
        raise KeyError("synthesis layers")
    (*_, widest, first), (*_, narrowest, _), (depth, side, channels, _) = layers[0], *layers[-2:]
    kwargs = {"img_resolution": side, "img_channels": channels, "num_layers": depth}
    kwargs |= pyramid_widths({4: widest, side: narrowest})
    if (kernel := tensors[f"{first}.weight"].shape[-1]) != 3:
        kwargs["conv_kernel"] = kernel
    if tensors[f"{first}.down_filter"].ndim == 2:
        kwargs["use_radial_filters"] = True
    return kwargs


def _check_mapping_rate(G: Any) -> None:
    least, most = _USUAL_SPREAD
    weights = [getattr(G.mapping, f"fc{index}").weight.flatten() for index in range(G.mapping.num_layers)]
    if not least < (spread := torch.cat(weights).std().item()) < most:
        raise InputError(
            f"It is a bare state dict whose mapping weights have a spread of {spread:.3g}, not about 100. So that "
            "network was built with another lr_multiplier, which the file does not record. Use a whole snapshot, or "
            "build the Generator in Python and call load_state_dict."
        )


def _check_filters(G: nn.Module, cls: type, kwargs: Mapping[str, Any]) -> None:
    """The filters follow from the cutoffs. Other filters than the standard ones mean other sampling too."""
    with torch.random.fork_rng(devices=[]):
        designed = dict(cls(**kwargs).named_buffers())
    for name, stored in G.named_buffers():
        if name.endswith("_filter") and not torch.allclose(stored, designed[name], atol=1e-3):
            raise not_standard(cls, f"has a {name} that was designed for other frequencies")
