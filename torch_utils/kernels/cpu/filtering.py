"""Calls upfirdn2d.cpp and filtered_lrelu.cpp."""

import struct

import torch
from torch import Tensor

from torch_utils.kernels.cpu import memory
from torch_utils.kernels.cpu.library import call, filter_of, images, pointer, storable
from torch_utils.kernels.layout import empty_images, in_type, least_style, memory_format, packed, real
from torch_utils.kernels.plans import Blank, per_shape
from torch_utils.kernels.resampling import Resampling

LANES = 16
"""Image planes that share a word of `filtered_lrelu`'s record."""

_SCALES, _ACTIVATION = struct.Struct("3Pd"), struct.Struct("P3q2d")  # The structures in filtered_lrelu.h.

Factors = tuple[Tensor | None, Tensor | None, Tensor | None]
Filters = tuple[Tensor | None, Tensor | None]
Plans = tuple[Resampling, Resampling]


def _taps(f: Tensor | None, dtype: torch.dtype) -> Tensor:
    return torch.ones(1, 1, dtype=dtype) if f is None else in_type(f, dtype).contiguous()


@per_shape
def _result_of(x: Tensor, *plans: Resampling) -> Blank:
    size = x.shape[2], x.shape[3]
    for plan in plans:
        size = plan.output_size(size)
    return Blank.of(empty_images(x, size))


def empty_record(x: Tensor, size: tuple[int, int]) -> Tensor:
    """Room for two bits per sample of `x` at this height and width."""
    return x.new_empty(((x.shape[0] * x.shape[1] + LANES - 1) // LANES, *size), dtype=torch.int32)


def upfirdn2d(x: Tensor, f: Tensor | None, plan: Resampling) -> Tensor:
    source = storable(x)
    y = memory.empty(*_result_of(source, plan))
    if y.numel():
        taps = _taps(f, real(y.dtype))
        call("upfirdn2d", y.dtype, images(source), filter_of(taps, plan), None, images(y))
    return in_type(y, x.dtype)


def filtered_lrelu(
    x: Tensor,
    factors: Factors,
    filters: Filters,
    plans: Plans,
    slope: float,
    clamp: float,
    record: Tensor | None,
    replay: bool,
) -> Tensor:
    """Resample, activate, resample. The activation's choices go into `record` or, with `replay`, come from it.

    `factors` are the gains, the bias and the styles.
    """
    activation = _ACTIVATION.pack(pointer(record), replay, *plans[0].output_size(x.shape), slope, clamp)
    return _run_chain("filtered_lrelu", x, factors, filters, plans, activation)


def filtered_lrelu_gradient(
    dy: Tensor, y: Tensor, factors: Factors, filters: Filters, plans: Plans, slope: float, clamp: float, record: Tensor
) -> tuple[Tensor, Tensor]:
    """dx, and the gradients [3, N, C] for the `factors`. `filters` and `plans` are those of the adjoint chain."""
    activation = _ACTIVATION.pack(pointer(record), True, *plans[0].output_size(y.shape), slope, clamp)
    output, sums = storable(y), y.new_zeros((3, *y.shape[:2]), dtype=real(y.dtype))
    dy = dy.contiguous(memory_format=memory_format(y))
    dx = _run_chain("filtered_lrelu_gradient", dy, factors, filters, plans, activation, images(output), sums.data_ptr())
    return dx, sums


def _run_chain(
    kernel: str, x: Tensor, factors: Factors, filters: Filters, plans: Plans, activation: bytes, *more: object
) -> Tensor:
    source, exact = storable(x), real(x.dtype)
    y = memory.empty(*_result_of(source, *plans))
    if y.numel():
        dense, taps = [packed(factor, exact) for factor in factors], [_taps(f, exact) for f in filters]
        scales, (first, second) = _SCALES.pack(*map(pointer, dense), least_style(x.dtype)), map(filter_of, taps, plans)
        call(kernel, y.dtype, images(source), scales, first, activation, second, images(y), *more)
    return in_type(y, x.dtype)
