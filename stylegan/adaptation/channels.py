"""Adapting between greyscale, RGB and RGBA. The first and last layers are linear in the image, so this is exact."""

from typing import Any

import torch
from torch import Tensor

from dnnlib.errors import UserError
from stylegan._protocol import Generator

_LUMA = (0.299, 0.587, 0.114)  # The weights with which Pillow converts training images to greyscale.


def conversion(old: int, new: int) -> tuple[Tensor, Tensor]:
    """Return the matrix [new, old] and offset [new] that convert pixels in [-1, 1]. A new alpha channel is opaque."""
    if old == new:
        return torch.eye(old), torch.zeros(new)
    if not {old, new} <= {1, 3, 4}:
        raise UserError(f"A network for {old} channels cannot be adapted to {new}. Train from scratch.")
    matrix, offset = torch.zeros(new, old), torch.zeros(new)
    matrix[:3, :3] = torch.ones(1) if old == 1 else torch.tensor(_LUMA) if new == 1 else torch.eye(3)
    offset[3:] = 1
    return matrix, offset


def output_layers(G: Generator) -> dict[str, Any]:
    """Return the toRGB layers by the names of their blocks. StyleGAN3 has only one, under the empty name."""
    if names := getattr(G.synthesis, "layer_names", None):
        return {"": getattr(G.synthesis, names[-1])}
    return {name: block.torgb for name, block in G.synthesis.named_children() if hasattr(block, "torgb")}


def adapt_outputs(source: Any, target: Any) -> None:
    """Convert the toRGB layers. New ones start at zero, so a larger StyleGAN2 outputs the old image, enlarged."""
    matrix, offset = conversion(source.img_channels, target.img_channels)
    stored, layers = output_layers(source), output_layers(target)
    for name, layer in layers.items():
        layer.weight.zero_()
        layer.bias.zero_()
        if old := stored.get(name):
            width = min(old.in_channels, layer.in_channels)
            layer.weight[:, :width] = torch.einsum("no,oihw->nihw", matrix, old.weight[:, :width])
            layer.bias.copy_(matrix @ old.bias)
    last = list(layers.values())[-1]
    last.bias.add_(offset.to(last.bias.device) / getattr(target.synthesis, "output_scale", 1))


def adapt_inputs(source: Any, target: Any) -> None:
    if source.img_channels == target.img_channels:
        return
    matrix, offset = conversion(target.img_channels, source.img_channels)
    stored = dict(source.named_modules())
    for name, layer in target.named_modules():
        if name.endswith("fromrgb") and (old := stored.get(name)):
            weight = old.weight[:, :, 0, 0] * old.weight_gain
            layer.weight.copy_((weight @ matrix / layer.weight_gain)[:, :, None, None])
            layer.bias.copy_(old.bias + weight @ offset)
