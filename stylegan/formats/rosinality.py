"""Reads and writes checkpoints of rosinality/stylegan2-pytorch: state dicts under `g`, `d` and `g_ema`.

The values have the same scale as ours. The names differ, and some tensors have extra axes of length 1.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dnnlib.errors import UserError
from dnnlib.notices import notify, some_of
from stylegan._shapes import base_keyword, size_text
from stylegan.formats.assembly import assemble, not_standard, pyramid_widths
from stylegan.networks.discriminator import Discriminator
from stylegan.networks.layers import BINOMIAL
from stylegan.networks.precision import FULL_PRECISION
from stylegan.networks.stylegan2 import Generator
from torch_utils.ops.upfirdn2d import setup_filter

KEYS = {"G": "g", "D": "d", "G_ema": "g_ema"}

State = Mapping[str, Tensor]

_FIXED: dict[str, Any] = {"c_dim": 0, **FULL_PRECISION}
_W_SAMPLES = 4096
_LAYER = {
    "weight": "conv.weight",
    "affine.weight": "conv.modulation.weight",
    "affine.bias": "conv.modulation.bias",
}


def read(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Return the networks in a checkpoint, under the keys `G`, `D` and `G_ema`."""
    networks = {}
    for ours, theirs in KEYS.items():
        if state := {name.removeprefix("module."): value for name, value in checkpoint.get(theirs, {}).items()}:
            networks[ours] = (
                read_discriminator(state) if ours == "D" else read_generator(state, checkpoint.get("latent_avg"))
            )
    return networks


def read_generator(state: State, w_avg: Tensor | None = None) -> Generator:
    """Convert a generator's state dict. Without `w_avg`, the average w is estimated from random latents."""
    depth, levels = _count(state, "style.{}.bias", 1), _count(state, "to_rgbs.{}.bias", 0)
    tensors = _renamed(Generator, state, _generator_names(depth, levels))
    for name, tensor in tensors.items():
        if name.endswith("noise_const"):
            tensors[name] = tensor[0, 0]
        elif name.endswith((".const", "noise_strength")) or tensor.ndim == 5:
            tensors[name] = tensor[0]
        elif name.endswith("torgb.bias"):
            tensors[name] = tensor.flatten()
    widths = {4 << level: len(tensors[f"synthesis.b{4 << level}.conv1.bias"]) for level in range(levels + 1)}
    kwargs = {
        "z_dim": tensors["mapping.fc0.weight"].shape[1],
        "w_dim": tensors["synthesis.b4.conv1.affine.weight"].shape[1],
        "img_resolution": 4 << levels,
        "img_channels": len(tensors["synthesis.b4.torgb.bias"]),
        "mapping_kwargs": {"num_layers": depth},
    }
    # Early checkpoints lack the constant noise.
    G = assemble(Generator, kwargs | _FIXED | pyramid_widths(widths), tensors, ("_filter", "w_avg", "noise_const"))
    if w_avg is None:
        z = torch.randn(_W_SAMPLES, G.z_dim, generator=torch.Generator().manual_seed(0))
        w_avg = G.mapping(z, None)[:, 0].mean(0)
    G.mapping.w_avg.copy_(w_avg.flatten())
    return G


def read_discriminator(state: State) -> Discriminator:
    """Convert a discriminator's state dict."""
    levels = _count(state, "convs.{}.conv1.1.bias", 1)
    tensors = _renamed(Discriminator, state, _discriminator_names(levels))
    widths = {8 << level: len(tensors[f"b{8 << level}.conv0.bias"]) for level in range(levels)}
    kwargs = {"img_resolution": 4 << levels, "img_channels": tensors[f"b{4 << levels}.fromrgb.weight"].shape[1]}
    return assemble(Discriminator, kwargs | _FIXED | pyramid_widths(widths | {4: len(tensors["b4.fc.bias"])}), tensors)


def _count(state: State, pattern: str, first: int) -> int:
    return next(count for count in itertools.count() if pattern.format(first + count) not in state)


def _renamed(cls: type, state: State, names: Mapping[str, str]) -> dict[str, Tensor]:
    filters = {name for name in state if name.endswith(".kernel")}
    if unknown := sorted(state.keys() - filters - set(names.values())):
        raise not_standard(cls, f"also holds {some_of(unknown)}")
    if missing := [name for name in names.values() if name not in state and not name.startswith("noises.")]:
        raise not_standard(cls, f"has no {some_of(missing)}")
    for name in filters:
        taps = state[name].float()
        if taps.shape != (4, 4) or not torch.allclose(taps / taps.sum(), setup_filter(BINOMIAL), atol=1e-3):
            raise not_standard(cls, f"has another filter in {name}")
    return {ours: state[theirs] for ours, theirs in names.items() if theirs in state}


def _generator_names(depth: int, levels: int) -> dict[str, str]:
    """Map each of our tensor names to rosinality's."""
    names = {"synthesis.b4.const": "input.input"}
    for index, kind in itertools.product(range(max(depth, 1)), ("weight", "bias")):
        names[f"mapping.fc{index}.{kind}"] = f"style.{index + 1}.{kind}"
    for index in range(2 * levels + 1):
        level, second = divmod(index + 1, 2)
        ours, theirs = f"synthesis.b{4 << level}.conv{second}", f"convs.{index - 1}" if index else "conv1"
        parts = _LAYER | {"bias": "activate.bias", "noise_strength": "noise.weight"}
        names |= {f"{ours}.{part}": f"{theirs}.{parts[part]}" for part in parts}
        names[f"{ours}.noise_const"] = f"noises.noise_{index}"
    for level in range(levels + 1):
        ours, theirs = f"synthesis.b{4 << level}.torgb", f"to_rgbs.{level - 1}" if level else "to_rgb1"
        names |= {f"{ours}.{part}": f"{theirs}.{name}" for part, name in (_LAYER | {"bias": "bias"}).items()}
    return names


def _discriminator_names(levels: int) -> dict[str, str]:
    """Map each of our tensor names to rosinality's.

    A layer there is an `nn.Sequential` of an optional blur, the convolution, and an activation that holds the bias.
    """
    sequences, names = {f"b{4 << levels}.fromrgb": ("convs.0", 0), "b4.conv": ("final_conv", 0)}, {}
    for index in range(1, levels + 1):
        ours, theirs = f"b{8 << (levels - index)}", f"convs.{index}"
        sequences |= {f"{ours}.conv0": (f"{theirs}.conv1", 0), f"{ours}.conv1": (f"{theirs}.conv2", 1)}
        names[f"{ours}.skip.weight"] = f"{theirs}.skip.1.weight"
    for ours, (theirs, place) in sequences.items():
        names |= {f"{ours}.weight": f"{theirs}.{place}.weight", f"{ours}.bias": f"{theirs}.{place + 1}.bias"}
    for (place, ours), kind in itertools.product(enumerate(("fc", "out")), ("weight", "bias")):
        names[f"b4.{ours}.{kind}"] = f"final_linear.{place}.{kind}"
    return names


def checkpoint_of(contents: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a snapshot into a dict for `torch.save`. Raises `UserError` if that project cannot build it.

    The dict holds only tensors, so `torch.load` accepts it with `weights_only=True`.
    """
    G, D = contents["G_ema"], contents["D"]
    if reason := _unsupported_feature(G):
        raise UserError(f"rosinality's code has no generator {reason}. Export to .pkl or .safetensors.")
    checkpoint: dict[str, Any] = {KEYS[key]: _generator_state(contents[key]) for key in ("G", "G_ema")}
    checkpoint["latent_avg"] = G.mapping.w_avg.cpu().clone()
    if D is not None and _is_plain_discriminator(D):
        checkpoint["d"] = _discriminator_state(D)
    elif D is not None:
        notify("Warning: the discriminator is left out, as rosinality's code has none of its kind.")
    widths = {side: getattr(G.synthesis, f"b{side}").conv1.out_channels for side in G.synthesis.block_resolutions}
    multiplier = max(widths[G.img_resolution] * G.img_resolution // 16384, 1)
    if any(width != (512 if side <= 32 else multiplier * 16384 // side) for side, width in widths.items()):
        notify(f"Note: rosinality's code needs its table of channels changed to {widths}.")
    if G.synthesis.b4.conv1.conv_clamp is not None:
        notify("Note: rosinality's code does not clamp activations, so its images differ if any reach the clamp.")
    return checkpoint


def _has_usual_layers(network: Any) -> bool:
    taps = setup_filter(BINOMIAL)
    filters = (buffer for name, buffer in network.named_buffers() if name.endswith("resample_filter"))
    activations = {getattr(module, "activation", "linear") for module in network.modules()}
    return activations <= {"linear", "lrelu"} and all(
        f.shape == taps.shape and torch.allclose(f.cpu(), taps) for f in filters
    )


def _unsupported_feature(G: Any) -> str | None:
    """Return the end of the sentence "rosinality's code has no generator ...", or `None` if `G` fits."""
    if not isinstance(G, Generator):
        return "other than StyleGAN2's"
    dense = [getattr(G.mapping, f"fc{index}") for index in range(G.mapping.num_layers)]
    features = {
        "with classes": G.c_dim,
        f"of {size_text(G.image_shape.size)}, only of squares whose side is a power of two": base_keyword(G.init_res),
        f"with {G.img_channels} channel{'s' * (G.img_channels != 1)}": G.img_channels != 3,
        f"of the {G.synthesis.b4.architecture} architecture": G.synthesis.b4.architecture != "skip",
        "whose z, w and mapping layers differ in width": any(fc.weight.shape != (G.w_dim, G.w_dim) for fc in dense),
        "with this mapping network": not dense
        or any(not math.isclose(fc.bias_gain, 0.01) or fc.activation != "lrelu" for fc in dense),
        "without noise": not all(getattr(module, "use_noise", True) for module in G.modules()),
        "with these activations or filters": not _has_usual_layers(G),
    }
    return next((reason for reason in features if features[reason]), None)


def _is_plain_discriminator(D: Any) -> bool:
    if not isinstance(D, Discriminator) or D.c_dim or D.b4.architecture != "resnet" or not _has_usual_layers(D):
        return False
    return D.b4.mbstd is not None and D.b4.mbstd.num_channels == 1


def _generator_state(G: Any) -> dict[str, Tensor]:
    levels, tensors, state = len(G.synthesis.block_resolutions) - 1, G.state_dict(), {}
    for ours, theirs in _generator_names(G.mapping.num_layers, levels).items():
        tensor = tensors[ours]
        if ours.endswith("noise_const"):
            tensor = tensor[None, None]
        elif ours.endswith((".const", "noise_strength")) or tensor.ndim == 4:
            tensor = tensor[None]
        elif ours.endswith("torgb.bias"):
            tensor = tensor[None, :, None, None]
        state[theirs] = tensor.cpu().contiguous()
    for level in range(levels):
        for name in (f"convs.{2 * level}.conv.blur.kernel", f"to_rgbs.{level}.upsample.kernel"):
            state[name] = 4 * setup_filter(BINOMIAL)
    return state


def _discriminator_state(D: Any) -> dict[str, Tensor]:
    levels, tensors = len(D.block_resolutions), D.state_dict()
    state = {theirs: tensors[ours].cpu().contiguous() for ours, theirs in _discriminator_names(levels).items()}
    for index, layer in itertools.product(range(1, levels + 1), ("conv2", "skip")):
        state[f"convs.{index}.{layer}.0.kernel"] = setup_filter(BINOMIAL)
    return state
