"""Convolution on a CPU with a quarter of the products, and with modulation and activation in the same pass.

These functions have no derivatives: `conv2d_gradfix` supplies them.
"""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from torch_utils import kernels
from torch_utils.kernels import registry
from torch_utils.kernels.cpu import convolution
from torch_utils.kernels.layout import is_channels_last
from torch_utils.kernels.selfcheck import exact_noise
from torch_utils.ops.bias_act import check_clamp
from torch_utils.ops.modulate import NOTHING, Finish, check_scales

MIN_PIXELS = 256
"""In a batch. With fewer, transforming the weights costs more than it saves."""

_SPEED = {1: 1, 3: 2.5}  # By the size of the weight, against PyTorch's convolution in float32.


def suits(x: Tensor, weight: Tensor) -> bool:
    """Whether the kernels take these operands, and are the fastest way."""
    if (
        kernels.are_off()
        or not (x.is_cpu and is_channels_last(x) and weight.is_cpu)
        or torch.is_autocast_enabled("cpu")
    ):
        return False
    count, channels, height, width = x.shape
    if weight.shape[1:] not in ((channels, 1, 1), (channels, 3, 3)) or min(height, width) < weight.shape[2]:
        return False
    if channels < convolution.MIN_CHANNELS or count * height * width < MIN_PIXELS or not len(weight):
        return False
    return kernels.use_native("convolve", x.detach(), None, "cuda", _trial, int(weight.shape[2])) and (
        x.dtype != torch.bfloat16 or convolution.bfloat16_rate() < _SPEED[weight.shape[2]]
    )


def lacks_bfloat16() -> bool:
    """Whether the CPU is known to have no instructions for it. Only the kernels can tell."""
    probe = torch.empty(1, 24, 2, 2, device="cpu", memory_format=torch.channels_last)
    return kernels.use_native("convolve", probe, None, "cuda", _trial, 1) and convolution.bfloat16_rate() == 0


def convolve(
    x: Tensor,
    weight: Tensor,
    padding: int,
    styles: Tensor | None = None,
    gains: Tensor | None = None,
    finish: Finish = NOTHING,
    phases: Tensor | None = None,
) -> Tensor:
    """`finish(conv2d(x * styles, weight, padding=padding) * gains)`, for styles [N, I] and gains [N, O].

    With `phases` [up, up, 9, 9], the result is `up` times as large, and its pixels at (row, column) modulo `up` are
    made by the taps `weight.flatten(2) @ phases[row, column]`.
    """
    check_scales(x.shape[:2], styles)
    check_scales((x.shape[0], weight.shape[0]), gains)
    check_clamp(finish.clamp)
    return registry.convolve(x, styles, weight, phases, padding, gains, *finish[:3], None, *finish.curve())


def _trial(x: Tensor, native: bool, taps: int) -> Tensor:
    noise = functools.partial(exact_noise, device=x.device, seed=3)
    count, channels, height, width = x.shape
    weight, styles, gains = noise((19, channels, taps, taps)), noise((count, channels)), noise((count, 19))
    finish = Finish(noise((height, width)), None, noise((19,)), "lrelu", 2, 9)
    if native:
        results = [convolve(x, weight, taps // 2, styles, gains, finish)]
    else:
        y = F.conv2d(x * styles[:, :, None, None], weight, padding=taps // 2)
        results = [finish(y * gains[:, :, None, None], "ref")]
    for stride in (1, 2):
        dy = noise((count, 19, height, width))[:, :, ::stride, ::stride].to(x.dtype) / 8
        shape = (19, channels, 3, 3)
        results.append(registry.weight_gradient(x, dy, stride, 1) if native else conv2d_weight(x, shape, dy, stride, 1))
    return torch.cat([result.flatten() for result in results])
