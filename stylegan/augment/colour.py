"""Colour augmentation, which treats luma (the grey axis) and chroma (the plane perpendicular to it) separately."""

import numpy as np
import torch
from torch import Tensor

from torch_utils.misc import constant

_ONTO_GREY = np.full((3, 3), 1 / 3)
# Projects onto the chroma plane, and rotates by 90° within it.
_QUARTER_TURN = np.cross(np.eye(3), np.ones(3) / np.sqrt(3))
_BASIS = np.stack([_ONTO_GREY, np.eye(3) - _ONTO_GREY, _QUARTER_TURN]).reshape(3, 9)


def recolour(images: Tensor, offset: Tensor, luma_gain: Tensor, chroma_gain: Tensor, hue: Tensor) -> Tensor:
    """Add `offset`, scale luma and chroma, and turn the chroma by `hue` radians. Each has a value per image.

    A fourth channel is alpha, and is not changed.
    """
    channels = images.shape[1]
    if channels == 1:
        return (images + offset[:, None, None, None]) * luma_gain[:, None, None, None]
    if channels not in (3, 4):
        raise ValueError(f"colour augmentation needs 1, 3 or 4 channels, not {channels}")
    weights = torch.stack([luma_gain, chroma_gain * hue.cos(), chroma_gain * hue.sin()], dim=1)
    matrix = (weights @ constant(_BASIS, dtype=weights.dtype, device=weights.device)).unflatten(1, (3, 3))
    colours = images if channels == 3 else images[:, :3]
    colours = torch.baddbmm((offset * luma_gain)[:, None, None], matrix, colours.flatten(2)).view(colours.shape)
    return colours if channels == 3 else torch.cat([colours, images[:, 3:]], dim=1)
