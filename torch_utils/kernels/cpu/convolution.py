"""Calls convolve.cpp, weight_gradient.cpp and direct.cpp."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_utils.kernels.cpu import memory
from torch_utils.kernels.cpu.library import call, channels_last, filter_of, finish, images, library, pointer
from torch_utils.kernels.layout import in_type, packed, real
from torch_utils.kernels.resampling import Resampling

MIN_CHANNELS = 16
"""Of any image that Winograd's method reads."""

WIDE_CHANNELS = 64
"""With fewer on either side, the kernels use neither Winograd's largest patches nor Strassen's method."""

TRANSPOSED = -2
"""As a stride, this asks for the transposed convolution at a stride of 2."""

_BYTES_AT_ONCE = 2**23
_DIRECT = "direct_x", "direct_weight", "direct_y"


def bfloat16_rate() -> int:
    """How many bfloat16 products this CPU makes in the time of one in float32, or 0 if it has no such instructions."""
    return library(torch.float32).bfloat16_rate()


def empty_result(x: Tensor, weight: Tensor, size: Sequence[int]) -> Tensor:
    return torch.empty((len(x), len(weight), *size), dtype=x.dtype, device=x.device, memory_format=torch.channels_last)


def convolve(
    x: Tensor,
    styles: Tensor | None,
    weight: Tensor,
    size: Sequence[int],
    stride: int,
    padding: int,
    flip: bool,
    *steps: Any,
) -> Tensor:
    """`finish(correlate(x * styles, weight))` with this height and width. `steps` are the arguments of `finish`.

    The weight is [outputs, inputs, k, k] even for a stride of `TRANSPOSED`. With `flip`, its taps are read in reverse.
    """
    _check_weight(x, weight)
    source = channels_last(x)
    y = memory.empty_channels_last((len(x), len(weight), *size), source.dtype)
    if y.numel():
        styles, weight = packed(styles, real(y.dtype)), in_type(weight, real(y.dtype))
        last_steps, _kept_alive = finish(x.dtype, *steps)
        call(
            "convolve",
            y.dtype,
            images(source),
            pointer(styles),
            images(weight),
            flip,
            stride,
            padding,
            last_steps,
            images(y),
        )
    return in_type(y, x.dtype)


def convolve_and_double(
    x: Tensor, styles: Tensor, weight: Tensor, f: Tensor, flip: bool, scale: Tensor, noise: Tensor | None, *steps: Any
) -> Tensor:
    """StyleGAN2's upsampling layer: a transposed 3x3 convolution of `x * styles`, the 4x4 filter `f`, and `finish`.

    The images go a few at a time, so that the result of the first step is still in the cache for the second.
    """
    _check_weight(x, weight)
    source, exact = channels_last(x), real(x.dtype)
    count, _, height, width = source.shape
    y = memory.empty_channels_last((count, len(weight), 2 * height, 2 * width), source.dtype)
    step = max(_BYTES_AT_ONCE // max(y[:1].nbytes, 1), 1)
    between = memory.empty_channels_last((min(step, count), len(weight), 2 * height + 1, 2 * width + 1), y.dtype)
    styles, weight, f = in_type(styles, exact).contiguous(), in_type(weight, exact), in_type(f, exact).contiguous()
    nothing, _ = finish(x.dtype, None, None, None, None, None, 1, 1, math.inf)
    blur = filter_of(f, Resampling.plan(f, 1, 1, 1, False, 4))
    for start in range(0, count if y.numel() else 0, step):
        some = slice(start, start + step)
        doubled = images(between[: count - start])
        call(
            "convolve",
            y.dtype,
            images(source[some]),
            pointer(styles[some]),
            images(weight),
            flip,
            TRANSPOSED,
            0,
            nothing,
            doubled,
        )
        own_noise = noise[some] if noise is not None and noise.ndim == 4 and len(noise) > 1 else noise
        last_steps, _kept_alive = finish(x.dtype, scale[some], own_noise, *steps)
        call("upfirdn2d", y.dtype, doubled, blur, last_steps, images(y[some]))
    return in_type(y, x.dtype)


def _check_weight(x: Tensor, weight: Tensor) -> None:
    channels = x.shape[1]
    if channels < MIN_CHANNELS or weight.shape[1:] not in ((channels, 1, 1), (channels, 3, 3)):
        raise ValueError(
            f"this kernel takes 1x1 or 3x3 weights for at least {MIN_CHANNELS} channels, not {list(weight.shape)} "
            f"for images of shape {list(x.shape)}; use conv2d_gradfix.conv2d"
        )


def kernel_energy(weight: Tensor) -> Tensor:
    """The sum of the squares of each 3x3 kernel of a float32 or float64 weight."""
    source, energy = weight.contiguous(), weight.new_empty(weight.shape[:2])
    call("kernel_energy", weight.dtype, energy.numel(), source.data_ptr(), energy.data_ptr())
    return energy


def weight_gradient(x: Tensor, dy: Tensor, stride: int, padding: int) -> Tensor:
    source, grad = channels_last(x), channels_last(dy)
    dw = x.new_empty((dy.shape[1], x.shape[1], 3, 3), dtype=real(x.dtype))
    call("weight_gradient", source.dtype, images(source), images(grad), stride, padding, images(dw))
    return in_type(dw, x.dtype)


def empty_partial(a: Tensor, b: Tensor, slot: int, shape: Sequence[int], *_: int) -> Tensor:
    layout = torch.contiguous_format if slot == 1 else torch.channels_last
    return torch.empty(shape, dtype=a.dtype, device=a.device, memory_format=layout)


def convolve_directly(a: Tensor, b: Tensor, slot: int, shape: Sequence[int], stride: int, padding: int) -> Tensor:
    """The one of (x, weight, y) at `slot`, given the other two in that order. All are float32, or all float64."""
    operands = [a, b]
    result = a.new_empty(shape) if slot == 1 else memory.empty_channels_last(shape, a.dtype)
    operands.insert(slot, result)
    x, weight, y = channels_last(operands[0]), operands[1], channels_last(operands[2])
    call(_DIRECT[slot], a.dtype, images(x), images(weight), images(y), stride, padding)
    return result
