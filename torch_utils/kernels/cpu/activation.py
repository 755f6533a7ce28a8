"""Calls bias_act.cpp and modulate.cpp."""

from typing import Any

import torch
from torch import Tensor

from torch_utils.kernels.cpu.library import Finish, Images, call, channels_last, images, pointer, storable
from torch_utils.kernels.errors import Unsupported
from torch_utils.kernels.layout import as_stored, bias_indexing, is_channels_last, like, packed, real


def bias_act(x: Tensor, b: Tensor | None, dim: int, slope: float, gain: float, clamp: float) -> Tensor:
    y = torch.empty_like(storable(x))
    source, bias = like(x, y), packed(b, real(y.dtype))
    channels, stride = bias_indexing(y, b, dim)
    arguments = (source.data_ptr(), pointer(bias), channels, stride, slope, gain, clamp, y.data_ptr())
    call("bias_act", y.dtype, y.numel(), *arguments)
    return y.to(x.dtype)


def bias_act_gradient(dy: Tensor, y: Tensor, slope: float, gain: float, clamp: float) -> Tensor:
    dx = torch.empty_like(storable(y))
    grad, output = like(dy, dx), like(y, dx)
    arguments = (grad.data_ptr(), output.data_ptr(), slope, gain, as_stored(clamp, y.dtype), dx.data_ptr())
    call("bias_act_gradient", dx.dtype, dx.numel(), *arguments)
    return dx.to(y.dtype)


def curved_bias_act(*arguments: Any) -> Tensor:
    raise Unsupported("on a CPU, PyTorch's own vectorised exp and tanh serve the curved activations")


def finish(
    y: Tensor, scale: Tensor | None, noise: Tensor | None, strength: Tensor | None, b: Tensor | None, *curve: float
) -> Finish:
    """What the kernels do to a result like `y` before they store it."""
    scale, b = packed(scale, real(y.dtype)), packed(b, real(y.dtype))
    noise = None if noise is None else noise.to(real(y.dtype)).expand(len(y), 1, *y.shape[2:])
    factor = 1 if strength is None else strength.item()
    result = Finish(pointer(scale), Images() if noise is None else images(noise), factor, pointer(b), *curve)
    result.owner = scale, noise, b  # Keeps converted copies alive until the call is over.
    return result


def modulate(
    x: Tensor, scale: Tensor, noise: Tensor | None, strength: Tensor | None, b: Tensor | None, *curve: float
) -> Tensor:
    if not is_channels_last(x):
        raise Unsupported("on a CPU, the networks' features are channels-last")
    source = channels_last(x)
    y = torch.empty_like(source)
    call("modulate", y.dtype, images(source), finish(y, scale, noise, strength, b, *curve), images(y))
    return y.to(x.dtype)


def modulate_gradient(
    dy: Tensor,
    y: Tensor | None,
    x: Tensor,
    scale: Tensor,
    noise: Tensor | None,
    slope: float,
    gain: float,
    clamp: float,
) -> tuple[Tensor, Tensor]:
    source = channels_last(x)
    dx = torch.empty_like(source)
    grad, output = like(dy, dx), None if y is None else like(y, dx)
    sums = dx.new_empty((len(x), x.shape[2], 3, x.shape[1]), dtype=real(dx.dtype))
    steps = finish(dx, scale, noise, None, None, slope, gain, as_stored(clamp, x.dtype))
    operands = images(grad), None if output is None else images(output), images(source), steps
    call("modulate_gradient", dx.dtype, *operands, images(dx), sums.data_ptr())
    return dx.to(x.dtype), sums.sum(1)
