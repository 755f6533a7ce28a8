"""Calls upfirdn2d.cpp and filtered_lrelu.cpp."""

import torch
from torch import Tensor

from torch_utils.kernels.cpu.library import Activation, Filter, call, images, pointer, storable
from torch_utils.kernels.layout import empty_images, packed, real
from torch_utils.kernels.resampling import Resampling

LANES = 16
"""Image planes that share a word of `filtered_lrelu`'s record."""


def _filter(f: Tensor | None, plan: Resampling, dtype: torch.dtype) -> Filter:
    taps = torch.ones(1, 1, dtype=dtype) if f is None else f.to(dtype).contiguous()
    x, y = ((axis.up, axis.down, axis.before, axis.taps) for axis in (plan.x, plan.y))
    result = Filter(taps.data_ptr(), taps.ndim == 1, plan.correlate, x, y, plan.gain)
    result.owner = taps  # Keeps a converted copy alive until the call is over.
    return result


def empty_record(x: Tensor, size: tuple[int, int]) -> Tensor:
    """Room for two bits per sample of `x` at this height and width."""
    return x.new_empty(((x.shape[0] * x.shape[1] + LANES - 1) // LANES, *size), dtype=torch.int32)


def upfirdn2d(x: Tensor, f: Tensor | None, plan: Resampling) -> Tensor:
    source = storable(x)
    y = empty_images(source, plan.output_size(x.shape))
    if y.numel():
        call("upfirdn2d", y.dtype, images(source), _filter(f, plan, real(y.dtype)), images(y))
    return y.to(x.dtype)


def filtered_lrelu(
    x: Tensor,
    b: Tensor | None,
    filters: tuple[Tensor | None, Tensor | None],
    plans: tuple[Resampling, Resampling],
    slope: float,
    clamp: float,
    record: Tensor | None,
    replay: bool,
) -> Tensor:
    """Resample, activate, resample. The activation's choices go into `record` or, with `replay`, come from it."""
    source = storable(x)
    high_rate = plans[0].output_size(x.shape)
    y = empty_images(source, plans[1].output_size(high_rate))
    if y.numel():
        bias = packed(b, real(y.dtype))
        first, second = (_filter(f, plan, real(y.dtype)) for f, plan in zip(filters, plans, strict=True))
        activation = Activation(pointer(record), replay, *high_rate, slope, clamp)
        call("filtered_lrelu", y.dtype, images(source), pointer(bias), first, activation, second, images(y))
    return y.to(x.dtype)
