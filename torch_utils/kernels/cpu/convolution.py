"""Calls convolve.cpp and weight_gradient.cpp."""

import itertools

import torch
from torch import Tensor

from torch_utils.kernels.cpu.activation import finish
from torch_utils.kernels.cpu.library import call, channels_last, images, library, pointer
from torch_utils.kernels.layout import packed, real

MIN_CHANNELS = 16
"""Of any image that these kernels read."""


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
    *curve: float,
) -> Tensor:
    source = channels_last(x)
    y = empty_result(source, weight, phases, padding)
    styles, weight = packed(styles, real(y.dtype)), weight.to(real(y.dtype))
    up = 1 if phases is None else len(phases)
    for row, column in itertools.product(range(up), repeat=2):
        part, part_noise, taps = y, noise, weight
        if phases is not None:
            part = y[:, :, row::up, column::up]
            part_noise = None if noise is None else noise[..., row::up, column::up]
            taps = (weight.flatten(2) @ phases[row, column].to(weight.dtype)).view(weight.shape)
        steps = finish(part, scale, part_noise, strength, b, *curve)
        call("convolve", y.dtype, images(source), pointer(styles), images(taps), padding, steps, images(part))
    return y.to(x.dtype)


def weight_gradient(x: Tensor, dy: Tensor, stride: int, padding: int) -> Tensor:
    source, grad = channels_last(x), channels_last(dy)
    dw = x.new_empty((dy.shape[1], x.shape[1], 3, 3), dtype=real(x.dtype))
    call("weight_gradient", source.dtype, images(source), images(grad), stride, padding, images(dw))
    return dw.to(x.dtype)
