"""Convolutions whose second derivatives are ordinary convolutions too.

PyTorch differentiates a convolution's gradient with a kernel as large as the image, which is reported to be slow on
GPUs. A convolution is a trilinear form in (x, weight, dy), so each of its three partial derivatives has the other two
as gradients. With `enabled` set, that rule is used instead. Values are the same either way. It is also
used where our own CPU kernels are faster than PyTorch.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from torch_utils import kernels
from torch_utils.kernels import registry
from torch_utils.kernels.cpu.convolution import MIN_CHANNELS
from torch_utils.ops import _direct, winograd

enabled = False
weight_gradients_disabled = False

Pair = int | Sequence[int]


@contextlib.contextmanager
def no_weight_gradients(disable: bool = True) -> Iterator[None]:
    """Backward passes inside the block skip the weights' gradients, as R1 and path length can for their inner one."""
    global weight_gradients_disabled
    before = weight_gradients_disabled
    weight_gradients_disabled = before or disable
    try:
        yield
    finally:
        weight_gradients_disabled = before


@contextlib.contextmanager
def enable(wanted: bool = True) -> Iterator[None]:
    """If `wanted`, set `enabled` inside the block."""
    global enabled
    before, enabled = enabled, enabled or wanted
    try:
        yield
    finally:
        enabled = before


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """As in `torch.nn.functional`."""
    if not isinstance(padding, str) and _may_intervene(input):
        geometry = _pair(stride), _pair(padding), _pair(dilation), groups
        form = _Form(*geometry, input.shape[2:], weight.shape, *_own_kernels(input, weight, _X, *geometry))
        if enabled or form.by_winograd or form.is_small or _is_widened(input, weight):
            return _add_bias(_partial(form, _Y, input, weight), bias)
    return F.conv2d(input, weight, bias, stride, padding, dilation, groups)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
) -> Tensor:
    """As in `torch.nn.functional`."""
    # Output padding of a whole stride, which dilation permits, makes this the gradient of no convolution.
    steps = zip(_pair(output_padding), _pair(stride), strict=True)
    if _may_intervene(input) and all(0 <= extra < step for extra, step in steps):
        geometry = _pair(stride), _pair(padding), _pair(dilation), groups
        form = _Form(*geometry, (), weight.shape, *_own_kernels(input, weight, _Y, *geometry))
        if enabled or form.by_winograd or form.is_small or _is_widened(input, weight):
            size = [length + extra for length, extra in zip(form.reach(input), _pair(output_padding), strict=True)]
            return _add_bias(_partial(form._replace(x_size=size), _X, weight, input), bias)
    return F.conv_transpose2d(input, weight, bias, stride, padding, output_padding, groups, dilation)


_X, _WEIGHT, _Y = range(3)


def _may_intervene(x: Tensor) -> bool:
    return (enabled or x.is_cpu) and not kernels._is_transformed()


def _own_kernels(
    images: Tensor,
    weight: Tensor,
    slot: int,
    stride: tuple[int, int],
    padding: tuple[int, int],
    dilation: tuple[int, int],
    groups: int,
) -> tuple[bool, bool]:
    """Whether to use the Winograd kernels, and whether the direct ones. `images` are x or y, as `slot` says."""
    if not images.is_cpu or kernels.are_off() or images.ndim != 4 or weight.ndim != 4:
        return False, False
    if stride not in ((1, 1), (2, 2)) or padding not in ((0, 0), (1, 1), (2, 2)) or dilation != (1, 1) or groups != 1:
        return False, False
    (count, channels, height, width), (outputs, inputs, rows, columns) = images.shape, weight.shape
    read, made = (inputs, outputs) if slot == _X else (outputs, inputs)
    if channels != read or rows != columns or min(height, width) < max(rows, 2 * padding[0] + (rows == 1)):
        return False, False  # If the shapes are wrong, PyTorch's operator raises the error.
    is_wide = made >= MIN_CHANNELS and rows == 3 and weight.dtype == images.dtype
    if is_wide and winograd.suits(images, weight if slot == _X else weight.transpose(0, 1)):
        return True, False
    return False, _direct.suits(images, weight, count * height * width // (stride[0] ** 2 if slot == _X else 1))


class _Form(NamedTuple):
    """The scalar `(conv2d(x, weight) * y).sum()`."""

    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]
    groups: int
    x_size: Sequence[int]
    weight_shape: Sequence[int]
    by_winograd: bool
    is_small: bool

    def reach(self, y: Tensor) -> list[int]:
        """The smallest height and width of x that give an output like `y`."""
        axes = zip(y.shape[2:], self.weight_shape[2:], self.stride, self.padding, self.dilation, strict=True)
        return [(length - 1) * step - 2 * pad + gap * (taps - 1) + 1 for length, taps, step, pad, gap in axes]

    def partial(self, slot: int, a: Tensor, b: Tensor) -> Tensor:
        """The derivative for one of (x, weight, y), given the other two in that order."""
        if self.by_winograd:
            return self._winograd_partial(slot, a, b)
        if self.is_small:
            return registry.convolve_directly(a, b, slot, self._shape_of(slot, a, b), self.stride[0], self.padding[0])
        if _is_widened(a, b):
            return self.partial(slot, a.float(), b.float()).bfloat16()
        if slot == _Y:
            return F.conv2d(a, b, None, self.stride, self.padding, self.dilation, self.groups)
        if slot == _X:
            extra = [size - least for size, least in zip(self.x_size, self.reach(b), strict=True)]
            return F.conv_transpose2d(b, a, None, self.stride, self.padding, extra, self.groups, self.dilation)
        return conv2d_weight(a, self.weight_shape, b, self.stride, self.padding, self.dilation, self.groups)

    def _shape_of(self, slot: int, a: Tensor, b: Tensor) -> Sequence[int]:
        """For square weights and no dilation."""
        outputs, inputs, taps, _ = self.weight_shape
        if slot != _Y:
            return self.weight_shape if slot == _WEIGHT else (b.shape[0], inputs, *self.x_size)
        height, width = ((length + 2 * self.padding[0] - taps) // self.stride[0] + 1 for length in self.x_size)
        return a.shape[0], outputs, height, width

    def _winograd_partial(self, slot: int, a: Tensor, b: Tensor) -> Tensor:
        if slot == _Y:
            return winograd._output(a, b, self.stride[0], self.padding[0])
        if slot == _X:
            return winograd._input_gradient(a, b, self.x_size, self.stride[0], self.padding[0])
        return registry.weight_gradient(a, b, self.stride[0], self.padding[0])


def _partial(form: _Form, slot: int, a: Tensor, b: Tensor) -> Tensor:
    return _Partial.apply(form, slot, a, b) if kernels.is_differentiated(a, b) else form.partial(slot, a, b)


class _Partial(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, form: _Form, slot: int, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        ctx.form, ctx.slot = form, slot
        return form.partial(slot, a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        operands = list(ctx.saved_tensors)
        operands.insert(ctx.slot, grad)
        inputs = [slot for slot in (_X, _WEIGHT, _Y) if slot != ctx.slot]
        grads = [
            _partial(ctx.form, slot, *operands[:slot], *operands[slot + 1 :])
            if needed and not (slot == _WEIGHT and weight_gradients_disabled)
            else None
            for slot, needed in zip(inputs, ctx.needs_input_grad[2:], strict=True)
        ]
        return None, None, *grads


def _is_widened(a: Tensor, b: Tensor) -> bool:
    """On a CPU without instructions for bfloat16, PyTorch convolves it many times slower than float32."""
    if not (a.is_cpu and a.dtype == b.dtype == torch.bfloat16 and a.ndim == b.ndim == 4):
        return False
    return not torch.is_autocast_enabled("cpu") and winograd.lacks_bfloat16()


def _pair(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) or not isinstance(value, Sequence) else (value[0], value[-1])


def _add_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + bias[:, None, None]
