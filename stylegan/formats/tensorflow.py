"""Reads pickles of the TensorFlow releases of StyleGAN2 (configurations E and F), StyleGAN2-ADA and DiffAugment.

A pickled network has the fields `version`, `static_kwargs`, `variables` and `components`. Its source code is ignored.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dnnlib.errors import InputError
from dnnlib.notices import some_of
from stylegan._shapes import base_keyword
from stylegan.formats.assembly import assemble, not_standard, pyramid_widths
from stylegan.networks.discriminator import Discriminator
from stylegan.networks.stylegan2 import Generator

NETWORK_CLASS = "dnnlib.tflib.network.Network"

# For each TensorFlow option: its default, followed by the constructor arguments of ours that it sets.
_SHARED: dict[str, tuple[Any, ...]] = {
    "label_size": (0, "c_dim"),
    "resolution": (1024, "img_resolution"),
    "num_channels": (3, "img_channels"),
    "fmap_base": (None, "channel_base"),
    "fmap_max": (512, "channel_max"),
    "num_fp16_res": (0, "num_fp16_res"),
    "conv_clamp": (None, "conv_clamp"),
    **dict.fromkeys(["structure", "conditioning", "impl", "resolution_h", "resolution_w", "randomize_noise"], (None,)),
}
_G_OPTIONS = _SHARED | {
    "latent_size": (512, "z_dim"),
    "dlatent_size": (512, "w_dim"),
    "architecture": ("skip", "architecture"),
    "use_noise": (True, "use_noise"),
    "resample_kernel": ([1, 3, 3, 1], "resample_filter"),
    "nonlinearity": ("lrelu", "activation"),
    "mapping_layers": (8, "mapping.num_layers"),
    "label_fmaps": (None, "mapping.embed_features"),
    "mapping_fmaps": (None, "mapping.layer_features"),
    "mapping_nonlinearity": ("lrelu", "mapping.activation"),
    "mapping_lrmul": (0.01, "mapping.lr_multiplier"),
    "w_avg_beta": (0.995, "mapping.w_avg_beta"),
    **dict.fromkeys(["truncation_psi", "truncation_cutoff", "style_mixing_prob", "fused_modconv"], (None,)),
}
_D_OPTIONS = _SHARED | {
    "architecture": ("resnet", "architecture"),
    "freeze_layers": (0, "block.freeze_layers"),
    "resample_kernel": ([1, 3, 3, 1], "block.resample_filter"),
    "nonlinearity": ("lrelu", "block.activation", "mapping.activation", "epilogue.activation"),
    "mapping_fmaps": (None, "cmap_dim", "mapping.embed_features", "mapping.layer_features"),
    "mapping_layers": (0, "mapping.num_layers"),
    "mapping_lrmul": (0.1, "mapping.lr_multiplier"),
    "mbstd_group_size": (None, "epilogue.mbstd_group_size"),
    "mbstd_num_features": (1, "epilogue.mbstd_num_channels"),
}

_BLOCK = re.compile(r"(\d+)x\d+/")
# These substitutions, applied in order, turn the name of a TensorFlow variable into ours.
_RENAMINGS = (
    ("^dlatent_avg", "mapping/w_avg"),
    ("^(mapping/)?LabelEmbed", "mapping/embed"),
    ("^(mapping/Dense|Mapping)", "mapping/fc"),
    ("^Output", "b4/out"),
    (_BLOCK.pattern, r"b\1/"),
    ("/Const/", "/"),
    ("^b4/Conv/", "b4/conv/"),
    ("/Dense0/", "/fc/"),
    ("/Conv/", "/conv1/"),
    ("_up/|_down/", "/"),
    ("/mod_", "/affine/"),
    ("/", "."),
)


def convert_generator(network: Any) -> Generator:
    """Convert an unpickled TensorFlow generator. Raises `InputError` if it is not a standard one."""
    kwargs, tensors = _arguments(Generator, network, _G_OPTIONS), {}
    if kwargs["mapping_kwargs"]["w_avg_beta"] is None:
        kwargs["mapping_kwargs"]["w_avg_beta"] = 1
    for name, tensor in _with_square_names(network).items():
        if noise := re.fullmatch(r"synthesis/noise(\d\d?)", name):
            level, second = divmod(int(noise[1]) + 5, 2)
            if kwargs["use_noise"]:
                tensors[f"synthesis.b{1 << level}.conv{second}.noise_const"] = tensor[0, 0]
        elif name.endswith("/const"):
            tensors[_our_name(name)] = tensor[0]
        elif name.endswith("/mod_bias"):
            tensors[_our_name(name)] = tensor + 1
        elif name.endswith(("/Conv0_up/weight", "/Skip/weight")):
            tensors[_our_name(name)] = _outputs_first(tensor).flip(2, 3)  # These were transposed convolutions.
        elif name != "lod":
            tensors[_our_name(name)] = _outputs_first(tensor)
    _infer_mapping_sizes(kwargs, network.static_kwargs, tensors)
    _infer_pyramid(kwargs, network.static_kwargs, tensors, r"synthesis\.b(\d+)\.conv1\.bias")
    return assemble(Generator, kwargs, tensors)


def convert_discriminator(network: Any) -> Discriminator:
    """Convert an unpickled TensorFlow discriminator. Raises `InputError` if it is not a standard one."""
    kwargs, tensors = _arguments(Discriminator, network, _D_OPTIONS), {}
    variables = _with_square_names(network)
    top = max((int(match[1]) for name in variables if (match := _BLOCK.search(name))), default=4)
    for name, tensor in variables.items():
        # A network written for progressive growing has an input layer at each resolution, but uses only the highest.
        if grown := re.fullmatch(r"FromRGB_lod(\d+)/(.*)", name):
            kwargs["architecture"] = "orig"
            name = f"{top}x0/FromRGB/{grown[2]}" if int(grown[1]) == 0 else "lod"
        if name != "lod":
            tensors[_our_name(name)] = _outputs_first(tensor)
    _infer_pyramid(kwargs, network.static_kwargs, tensors, r"b(\d+)\.conv0?\.bias")
    return assemble(Discriminator, kwargs, tensors)


def _arguments(cls: type, network: Any, options: Mapping[str, tuple[Any, ...]]) -> dict[str, Any]:
    if network.version < 4:
        raise InputError("It is from the first StyleGAN, whose networks differ. Open it with that project.")
    if unknown := sorted(network.static_kwargs.keys() - options.keys()):
        raise not_standard(cls, f"has options that we do not know: {some_of(unknown)}")
    kwargs: dict[str, Any] = {}
    for option, (default, *targets) in options.items():
        for target in targets:
            group, _, name = target.rpartition(".")
            group_kwargs = kwargs.setdefault(f"{group}_kwargs", {}) if group else kwargs
            group_kwargs[name] = network.static_kwargs.get(option, default)
    return kwargs


def _infer_mapping_sizes(kwargs: dict[str, Any], stated: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Infer the mapping sizes that the options omit from the tensors, since forks changed the defaults."""
    layers = [tensors[name] for name in sorted(tensors) if re.fullmatch(r"mapping\.fc\d+\.weight", name)]
    if not layers or "mapping.w_avg" not in tensors:
        return  # `assemble` names what is missing.
    embedding = len(tensors.get("mapping.embed.weight", ()))
    if "latent_size" not in stated:
        kwargs["z_dim"] = layers[0].shape[1] - embedding
    if "dlatent_size" not in stated:
        kwargs["w_dim"] = len(tensors["mapping.w_avg"])
    if "mapping_layers" not in stated:
        kwargs["mapping_kwargs"]["num_layers"] = len(layers)
    if "mapping_fmaps" not in stated and len(layers[0]) != kwargs["w_dim"]:
        kwargs["mapping_kwargs"]["layer_features"] = len(layers[0])


def _infer_pyramid(
    kwargs: dict[str, Any], stated: Mapping[str, Any], tensors: Mapping[str, Tensor], biases: str
) -> None:
    """Infer the resolution and channel counts that the options omit from the tensors named like `biases`.

    DiffAugment's models, for example, rely on a different default `fmap_base`.
    """
    widths = {int(match[1]): len(tensors[name]) for name in tensors if (match := re.fullmatch(biases, name))}
    inferred = pyramid_widths(widths := widths or {4: 512})
    kwargs["channel_base"] = 2 * stated["fmap_base"] if stated.get("fmap_base") else inferred["channel_base"]
    if "fmap_max" not in stated and (widths.get(4) == widths.get(8) or inferred["channel_max"] > kwargs["channel_max"]):
        kwargs["channel_max"] = inferred["channel_max"]
    if "resolution" not in stated or {"resolution_h", "resolution_w"} & stated.keys():
        kwargs["img_resolution"] = top = max(widths)
        kwargs |= base_keyword(tuple(4 * stated.get(side, top) // top for side in ("resolution_h", "resolution_w")))


def _with_square_names(network: Any) -> dict[str, Tensor]:
    """Return the variables, with the blocks of a rectangular network renamed as if it were square."""
    variables = dict(_variables(network))
    if not {"resolution_h", "resolution_w"} & network.static_kwargs.keys():
        return variables
    heights = sorted({int(match[1]) for name in variables if (match := _BLOCK.search(name))})

    def square(match: re.Match[str]) -> str:
        side = 4 << heights.index(int(match[1]))
        return f"{side}x{side}/"

    return {_BLOCK.sub(square, name): tensor for name, tensor in variables.items()}


def _variables(network: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for name, array in network.variables:
        if not isinstance(array, np.ndarray | np.number | float | int):
            raise ValueError(f"its variable {name} is no array")
        yield prefix + name, torch.from_numpy(np.array(array, np.float32))
    for name, component in ({} if prefix else getattr(network, "components", {})).items():
        yield from _variables(component, f"{name}/")


def _our_name(name: str) -> str:
    for pattern, replacement in _RENAMINGS:
        name = re.sub(pattern, replacement, name)
    return name.lower()


def _outputs_first(tensor: Tensor) -> Tensor:
    return tensor.permute(3, 2, 0, 1) if tensor.ndim == 4 else tensor.T if tensor.ndim == 2 else tensor
