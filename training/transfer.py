"""Starting a run from the weights of a snapshot."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from dnnlib.errors import UserError
from stylegan.formats.snapshot import read_snapshot
from stylegan.networks import stylegan3
from torch_utils.misc import copy_params_and_buffers, named_params_and_buffers


def transfer_weights(source: str, networks: Mapping[str, nn.Module]) -> None:
    """Fill `networks` from those of the same names in a snapshot."""
    snapshot = read_fitting(source, networks)
    for name, network in networks.items():
        copy_params_and_buffers(snapshot[name], network, require_all=True)


def read_fitting(source: str, networks: Mapping[str, nn.Module]) -> dict[str, Any]:
    """The snapshot, if it has exactly these networks' tensors. Skipping any would train them from scratch."""
    snapshot = read_snapshot(source)
    for name, network in networks.items():
        if snapshot[name] is None:
            raise UserError(f"Cannot resume from {source}: it has no {name}. Use a full training snapshot.")
        stored, built = _shapes(snapshot[name]), _shapes(network)
        if misfits := [key for key in built | stored if stored.get(key) != built.get(key)]:
            key = misfits[0]
            raise UserError(
                f"Cannot resume from {source}: {len(misfits)} tensors of its {name} do not fit this run. "
                f"{key} is {stored.get(key, 'absent')} there and {built.get(key, 'absent')} here.\n"
                f"The file was made with {_recipe(snapshot['G_ema'] or snapshot[name])}."
            )
    return snapshot


def _shapes(network: nn.Module) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in named_params_and_buffers(network)}


def _recipe(G: Any) -> str:
    """The flags and data that give this generator."""
    kwargs = G.synthesis.init_kwargs
    radial = kwargs.get("use_radial_filters", False)
    preset = "stylegan2" if not isinstance(G, stylegan3.Generator) else "stylegan3-r" if radial else "stylegan3-t"
    base, most = (
        kwargs.get(key, usual) // (1 + radial) for key, usual in (("channel_base", 32768), ("channel_max", 512))
    )
    flags = f"--cfg={preset} --cbase={base} --cmax={most} --map-depth={G.mapping.num_layers} --cond={int(G.c_dim > 0)}"
    latents = "" if G.z_dim == G.w_dim == 512 else f", z_dim={G.z_dim} and w_dim={G.w_dim} in a --config file"
    labels = f" and {G.c_dim} classes" if G.c_dim else ""
    return f"{flags} --resolution={G.img_resolution}{latents}, on images with {G.img_channels} channels{labels}"
