"""Calls bias_act.cpp and modulate.cpp."""

from typing import Any

from torch import Tensor

from torch_utils.kernels.cpu import memory
from torch_utils.kernels.cpu.library import call, channels_last, finish, images, pointer, storable
from torch_utils.kernels.errors import Unsupported
from torch_utils.kernels.layout import as_stored, bias_indexing, in_type, is_channels_last, like, packed, real


def bias_act(x: Tensor, b: Tensor | None, dim: int, slope: float, gain: float, clamp: float) -> Tensor:
    y = memory.empty_like(storable(x))
    source, bias = like(x, y), packed(b, real(y.dtype))
    channels, stride = bias_indexing(y, None if b is None else dim)
    arguments = (source.data_ptr(), pointer(bias), channels, stride, slope, gain, clamp, y.data_ptr())
    call("bias_act", y.dtype, y.numel(), *arguments)
    return in_type(y, x.dtype)


def bias_act_gradient(dy: Tensor, y: Tensor, slope: float, gain: float, clamp: float) -> Tensor:
    dx = memory.empty_like(storable(y))
    grad, output = like(dy, dx), like(y, dx)
    arguments = (grad.data_ptr(), output.data_ptr(), slope, gain, as_stored(clamp, y.dtype), dx.data_ptr())
    call("bias_act_gradient", dx.dtype, dx.numel(), *arguments)
    return in_type(dx, y.dtype)


def curved_bias_act(*arguments: Any) -> Tensor:
    raise Unsupported("on a CPU, PyTorch's own vectorised exp and tanh serve the curved activations")


def modulate(x: Tensor, *steps: Any) -> Tensor:
    """`steps` are the arguments of `finish`."""
    if not is_channels_last(x):
        raise Unsupported("on a CPU, the networks' features are channels-last")
    source = channels_last(x)
    y, (last_steps, _kept_alive) = memory.empty_like(source), finish(x.dtype, *steps)
    call("modulate", y.dtype, images(source), last_steps, images(y))
    return in_type(y, x.dtype)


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
    return _differentiate(dy, y, x, scale, noise, None, None, None, slope, gain, as_stored(clamp, x.dtype))


def modulate_gradient_from_output(dy: Tensor, y: Tensor, *steps: Any) -> tuple[Tensor, Tensor]:
    return _differentiate(dy, y, None, *steps)


def _differentiate(dy: Tensor, y: Tensor | None, x: Tensor | None, *steps: Any) -> tuple[Tensor, Tensor]:
    read = [None if tensor is None else channels_last(tensor) for tensor in (dy, y, x)]
    dx, (last_steps, _kept_alive) = memory.empty_like(read[0]), finish(dy.dtype, *steps)  # type: ignore[arg-type]
    sums = dx.new_empty((dx.shape[0], 4 if x is None else 3, dx.shape[1]), dtype=real(dx.dtype))
    operands = [None if tensor is None else images(tensor) for tensor in read]
    call("modulate_gradient", dx.dtype, *operands, last_steps, images(dx), sums.data_ptr())
    return in_type(dx, dy.dtype), sums
