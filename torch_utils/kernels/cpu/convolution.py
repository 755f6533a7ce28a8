"""Calls convolve.cpp, weight_gradient.cpp and direct.cpp."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_utils.kernels.cpu.library import call, channels_last, finish, images, library, pointer
from torch_utils.kernels.layout import in_type, packed, real

MIN_CHANNELS = 16
"""Of any image that Winograd's method reads."""

_DIRECT = "direct_x", "direct_weight", "direct_y"


def bfloat16_rate() -> int:
    """How many bfloat16 products this CPU makes in the time of one in float32, or 0 if it has no such instructions."""
    return library(torch.float32).bfloat16_rate()


def empty_result(x: Tensor, weight: Tensor, phases: Tensor | None, padding: int) -> Tensor:
    up = 1 if phases is None else len(phases)
    size = [up * (length + 2 * padding - weight.shape[2] + 1) for length in x.shape[2:]]
    return torch.empty((len(x), len(weight), *size), dtype=x.dtype, device=x.device, memory_format=torch.channels_last)


def convolve(
    x: Tensor,
    styles: Tensor | None,
    weight: Tensor,
    phases: Tensor | None,
    padding: int,
    scale: Tensor | None,
    noise: Tensor | None,
    strength: Tensor | None,
    b: Tensor | None,
    next_styles: Tensor | None,
    *curve: float,
) -> Tensor:
    channels = x.shape[1]
    if channels < MIN_CHANNELS or weight.shape[1:] not in ((channels, 1, 1), (channels, 3, 3)):
        raise ValueError(
            f"this kernel takes 1x1 or 3x3 weights for at least {MIN_CHANNELS} channels, not {list(weight.shape)} "
            f"for images of shape {list(x.shape)}; use conv2d_gradfix.conv2d"
        )
    source = channels_last(x)
    y = empty_result(source, weight, phases, padding)
    if not y.numel():
        return in_type(y, x.dtype)
    styles, weight = packed(styles, real(y.dtype)), in_type(weight, real(y.dtype))
    up = 1 if phases is None else len(phases)
    for row, column in itertools.product(range(up), repeat=2):
        part, part_noise, taps = y, noise, weight
        if phases is not None:
            part = y[:, :, row::up, column::up]
            part_noise = None if noise is None else noise[..., row::up, column::up]
            taps = (weight.flatten(2) @ phases[row, column].to(weight.dtype)).view(weight.shape)
        steps, _kept_alive = finish(x.dtype, scale, part_noise, strength, b, next_styles, *curve)
        call("convolve", y.dtype, images(source), pointer(styles), images(taps), padding, steps, images(part))
    return in_type(y, x.dtype)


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
    operands.insert(slot, result := empty_partial(a, b, slot, shape))
    x, weight, y = channels_last(operands[0]), operands[1], channels_last(operands[2])
    call(_DIRECT[slot], a.dtype, images(x), images(weight), images(y), stride, padding)
    return result
