"""DiffAugment (Zhao et al. 2020, "Differentiable Augmentation for Data-Efficient GAN Training").

Unlike ADA it has no probability to tune: every image is transformed, each with its own random parameters.
"""

import torch
from torch import Tensor

from stylegan.choices import parse_policy


def diffaugment(images: Tensor, policy: str) -> Tensor:
    """Apply the comma-separated steps of `policy` to NCHW `images`, in order."""
    count, _, height, width = images.shape

    def integers(low: int, high: int) -> Tensor:
        return torch.randint(low, high + 1, (count,), device=images.device)

    for step in parse_policy(policy):
        if step == "color":
            brightness, saturation, contrast = torch.rand(3, count, device=images.device, dtype=images.dtype)
            images = recolour(images, brightness - 0.5, 2 * saturation, contrast + 0.5)
        elif step == "translation":
            images = shift(images, *(integers(-_max_shift(side), _max_shift(side)) for side in (height, width)))
        else:
            images = cut_out(images, *(integers(0, side - _cutout_side(side) % 2) for side in (height, width)))
    return images


def recolour(images: Tensor, brightness: Tensor, saturation: Tensor, contrast: Tensor) -> Tensor:
    """Change brightness, saturation and contrast, each by one value per image. An alpha channel is not changed."""
    colours = images[:, :3] + brightness[:, None, None, None]
    for factor, dims in ((saturation, (1,)), (contrast, (1, 2, 3))):
        colours = torch.lerp(colours.mean(dims, keepdim=True), colours, factor[:, None, None, None])
    return colours if images.shape[1] <= 3 else torch.cat([colours, images[:, 3:]], 1)


def shift(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Translate each image, so that pixel (r, c) shows (r + rows, c + columns), or zero if that is outside."""
    for dim, offsets in ((2, rows), (3, columns)):
        sources = _positions_from(images, dim, -offsets)
        inside = (sources >= 0) & (sources < images.shape[dim])
        images = images.gather(dim, (sources * inside).expand_as(images)) * inside
    return images


def cut_out(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Zero a box of half the height and width in each image, centred at (rows, columns)."""
    covered = []
    for dim, centres in ((2, rows), (3, columns)):
        size = _cutout_side(images.shape[dim])
        into_box = _positions_from(images, dim, centres - size // 2)
        covered.append((into_box >= 0) & (into_box < size))
    return images.masked_fill(covered[0] & covered[1], 0)


def _positions_from(images: Tensor, dim: int, origins: Tensor) -> Tensor:
    """Positions along `dim`, counted from each image's origin and shaped to broadcast."""
    positions = torch.arange(images.shape[dim], device=images.device) - origins[:, None]
    return positions[:, None, :, None] if dim == 2 else positions[:, None, None, :]


def _max_shift(side: int) -> int:
    return (side + 4) // 8


def _cutout_side(side: int) -> int:
    return (side + 1) // 2
