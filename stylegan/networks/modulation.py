"""Convolution whose input channels are scaled per sample (StyleGAN2, section 2.2)."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan.networks._operands import as_weight, in_range
from torch_utils import kernels
from torch_utils.kernels.resampling import Padding
from torch_utils.ops import winograd
from torch_utils.ops.conv2d_resample import conv2d_resample
from torch_utils.ops.modulate import NOTHING, Finish, modulate


class Geometry(NamedTuple):
    """The arguments of `conv2d_resample` after its two operands."""

    f: Tensor | None = None
    up: int = 1
    down: int = 1
    padding: Padding = 0
    flip_weight: bool = True


def channel_energy(weight: Tensor) -> Tensor:
    """The squared weights [O, I, k, k], summed over each kernel: [O, I]."""
    return winograd._kernel_energy(weight)


def demodulation(energy: Tensor, styles: Tensor) -> Tensor:
    """Per-sample gains [N, O] that restore unit variance (Eq. 3)."""
    return torch.rsqrt(F.linear(styles * styles, energy) + 1e-8)


def modulated(
    x: Tensor, weight: Tensor, styles: Tensor, gains: Tensor | None, geometry: Geometry, finish: Finish = NOTHING
) -> Tensor:
    """`finish(conv2d_resample(x * styles, weight) * gains)`, for styles [N, I] and gains [N, O].

    The whole batch shares one convolution.
    """
    operands = [tensor for tensor in (x, weight, styles, gains, *finish[:3]) if tensor is not None]
    learns = kernels.is_differentiated(*operands)
    is_on_cpu = all(tensor.is_cpu for tensor in operands)
    if is_on_cpu and not learns and (y := _in_one_pass(x, weight, styles, gains, geometry, finish)) is not None:
        return y

    # A single sample's factors go on the weight when that is the smaller tensor, but not in training: the path length
    # penalty runs backward under `no_weight_gradients`, which would then drop the styles' gradient too.
    if not (learns or kernels.are_off()) and x.shape[0] == 1 and weight.numel() < x.numel():
        factors = styles if gains is None else gains.T * styles
        weight, gains = weight * factors[:, :, None, None], None
    else:
        if gains is not None:
            weight, styles, gains = in_range(weight, styles, gains, x.dtype)
        x = modulate(x, styles)
    x = conv2d_resample(x, as_weight(weight, x), *geometry[:4], flip_weight=geometry.flip_weight)
    return finish.apply(x) if gains is None else modulate(x, gains, finish)


def _in_one_pass(
    x: Tensor, weight: Tensor, styles: Tensor, gains: Tensor | None, geometry: Geometry, finish: Finish
) -> Tensor | None:
    """The result from a single kernel, if there is one for the case."""
    f, up, down, padding, flip_weight = geometry
    if down != 1 or not isinstance(padding, int) or padding < 0 or not winograd.suits(x, weight):
        return None
    height, width = (up * (length + 2 * padding - weight.shape[2] + 1) for length in x.shape[2:])
    if not finish.can_fuse(len(x), height, width) or (finish.bias is not None and finish.bias.shape != (len(weight),)):
        return None
    if up == 1 and flip_weight:
        return winograd.convolve(x, weight, padding, styles, gains, finish)
    if up == 2 and padding == 1 and weight.shape[2] == 3 and f is not None and f.shape == (4, 4) and gains is not None:
        return winograd.convolve_and_double(x, weight, f, flip_weight, styles, gains, finish)
    return None
