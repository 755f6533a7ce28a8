"""Affine warps without aliasing or loss of sharpness.

Positions are in pixels from the image's centre, x to the right and y down. A warp takes each output position to the
input position that it shows.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_utils.misc import constant
from torch_utils.ops.grid_sample_gradfix import _SampleOnMadeGrid, grid_sample
from torch_utils.ops.upfirdn2d import downsample2d, upsample2d

# The padded and upsampled images have up to 36 times as many samples. A batch above this limit is warped in parts.
_MOST_FINE_SAMPLES = 2**27


class Warp(NamedTuple):
    """An affine map `position -> linear @ position + shift` per image. Each method appends a motion of the image."""

    linear: Tensor  # [N, 2, 2]
    shift: Tensor  # [N, 2]

    @classmethod
    def identity(cls, images: Tensor) -> "Warp":
        eye = torch.eye(2, dtype=torch.promote_types(images.dtype, torch.float32), device=images.device)
        return cls(eye.expand(images.shape[0], 2, 2), eye.new_zeros(images.shape[0], 2))

    def stretched(self, x: Tensor, y: Tensor) -> "Warp":
        return Warp(self.linear / torch.stack([x, y], dim=1)[:, None], self.shift)

    def turned(self, angle: Tensor) -> "Warp":
        """Rotate anticlockwise, as displayed, by `angle` radians."""
        cos, sin = angle.cos(), angle.sin()
        rotation = torch.stack([cos, -sin, sin, cos], dim=1).view(-1, 1, 2, 2)
        return Warp((self.linear[..., None] * rotation).sum(2), self.shift)  # No matrix product: TF32 would round it.

    def moved(self, offset: Tensor) -> "Warp":
        return Warp(self.linear, self.shift - (self.linear * offset[:, None]).sum(2))


def resample(images: Tensor, warp: Warp, taps: Tensor) -> Tensor:
    """Extend by reflection, double the sampling rate with the wavelet `taps`, warp, and halve the rate again."""
    height, width = images.shape[2:]
    halo = len(taps) // 2

    def pair(x: float, y: float) -> Tensor:
        return constant([x, y], dtype=warp.shift.dtype, device=images.device)

    left, top, right, bottom = _margins(warp, width, height, halo)
    fine_height, fine_width = 2 * (top + height + bottom), 2 * (left + width + right)

    # At the doubled rate, the even-length filters put the origin half a sample off centre on both sides of the warp.
    to_grid = pair(2 / fine_width, 2 / fine_height)
    origin = torch.add(pair(left - right - 0.5, top - bottom - 0.5), warp.shift, alpha=2) * to_grid
    per_x, per_y = (warp.linear * to_grid[:, None])[:, None, None].unbind(-1)
    xs, ys = (
        torch.arange(1 - half, 1 + half, dtype=origin.dtype, device=images.device)
        for half in (width + halo, height + halo)
    )

    def warped(part: Tensor, origin: Tensor, per_x: Tensor, per_y: Tensor) -> Tensor:
        def grid() -> Tensor:
            rows = torch.addcmul(origin[:, None, None], ys[:, None, None], per_y)
            return torch.addcmul(rows, xs[:, None], per_x).to(part.dtype)

        fine = upsample2d(F.pad(part, (left, right, top, bottom), mode="reflect"), taps)
        # To save GPU memory, the backward pass computes the grid again instead of storing it.
        recomputes_grid = not (can_read_freely(part) or origin.requires_grad or per_x.requires_grad)
        sampled = _SampleOnMadeGrid.apply(fine, grid) if recomputes_grid else grid_sample(fine, grid())
        return downsample2d(sampled, taps, padding=-halo, flip_filter=True)

    operands = images, origin, per_x, per_y
    at_once = max(_MOST_FINE_SAMPLES // (images.shape[1] * fine_height * fine_width), 1)
    if at_once >= len(images):
        return warped(*operands)
    return torch.cat(list(map(warped, *(operand.split(at_once) for operand in operands))))


def _margins(warp: Warp, width: int, height: int, halo: int) -> list[int]:
    """Return the padding on the left, top, right and bottom. It is at most one reflection of the image."""
    limit = [width - 1, height - 1]
    if not can_read_freely(warp.shift):
        return limit + limit
    # Pad only as far as the warped corners of the batch, and the filter around them, reach outside the image.
    corner = constant(limit, dtype=warp.shift.dtype) / 2
    reach = (warp.linear.abs() * corner).sum(2) - corner + halo
    beyond = torch.stack([reach - warp.shift, reach + warp.shift]).amax(1).clamp(min=0).minimum(2 * corner)
    return [int(margin) for margin in beyond.ceil().flatten()]  # In PyTorch 2.4, `tolist` fails under `torch.func`.


def can_read_freely(tensor: Tensor) -> bool:
    """Return whether the tensor's values can be read without waiting for a GPU, which costs more than wide padding."""
    return tensor.is_cpu
