"""StyleGAN3's alias-free nonlinearity: a leaky ReLU applied at a raised sampling rate."""

import math
from typing import Any

import torch
from torch import Tensor

from torch_utils import kernels
from torch_utils.kernels import registry
from torch_utils.kernels.layout import memory_format
from torch_utils.kernels.resampling import Padding, Resampling, sides
from torch_utils.kernels.selfcheck import exact_noise
from torch_utils.ops import bias_act, upfirdn2d
from torch_utils.ops.upfirdn2d import filter_rank, trial_filter

Filters = tuple[Tensor | None, Tensor | None]
Plans = tuple[Resampling, Resampling]


def filtered_lrelu(
    x: Tensor,
    fu: Tensor | None = None,
    fd: Tensor | None = None,
    b: Tensor | None = None,
    up: int = 1,
    down: int = 1,
    padding: Padding = 0,
    gain: float = math.sqrt(2),
    slope: float = 0.2,
    clamp: float | None = None,
    flip_filter: bool = False,
    impl: str = "cuda",
) -> Tensor:
    """Add `b`, upsample and pad with `fu`, apply `clip(gain * lrelu(.), -clamp, clamp)`, downsample with `fd`.

    Filters and padding follow `upfirdn2d`. No padding is implied. The native kernel never stores the upsampled image,
    and keeps two bits per sample of it for the backward pass.
    """
    upfirdn2d.check_images(x, fu, fd)
    bias_act.check_arguments(x, b, 1, clamp)
    if gain <= 0 or slope < 0:
        raise ValueError(f"gain must be positive and slope at least 0, not {gain} and {slope}")
    if fu is None and fd is None and up == down == 1 and not any(sides(padding)):
        return bias_act.bias_act(x, b, act="lrelu", alpha=slope, gain=gain, clamp=clamp, impl=impl)

    # A positive gain commutes with the leaky ReLU, so the first filter can carry it.
    first = Resampling.plan(fu, up, 1, padding, flip_filter, gain * up**2)
    second = Resampling.plan(fd, 1, down, 0, flip_filter, 1)
    ranks, typical = (filter_rank(fu), filter_rank(fd)), (first.typical(second.x.down), second)
    if kernels.use_native("filtered_lrelu", x, b, impl, _trial, ranks, typical):
        return _fused(x, b, (fu, fd), (first, second), float(slope), math.inf if clamp is None else float(clamp))
    return _in_steps(x, b, (fu, fd), (first, second), slope, clamp, impl)


def _in_steps(
    x: Tensor, b: Tensor | None, filters: Filters, plans: Plans, slope: float, clamp: float | None, impl: str
) -> Tensor:
    """The portable version, and with native steps the way for filters too large to fuse."""
    x = upfirdn2d.resample(bias_act.bias_act(x, b, impl=impl), filters[0], plans[0], impl)
    x = bias_act.bias_act(x, act="lrelu", alpha=slope, gain=1, clamp=clamp, impl=impl)
    return upfirdn2d.resample(x, filters[1], plans[1], impl)


def _fused(x: Tensor, b: Tensor | None, filters: Filters, plans: Plans, slope: float, clamp: float) -> Tensor:
    return _FilteredLRelu.apply(
        x, b, *filters, plans, slope, clamp, None, kernels.needs_gradient(x, b), memory_format(x)
    )


def _trial(x: Tensor, native: bool, ranks: tuple[int, int], plans: Plans) -> Tensor:
    filters = trial_filter(ranks[0], plans[0], x.device), trial_filter(ranks[1], plans[1], x.device)
    arguments = x, exact_noise((x.shape[1],), x.device, seed=3), filters, plans, 0.25, 0.7
    return _fused(*arguments) if native else _in_steps(*arguments, impl="ref")


class _FilteredLRelu(torch.autograd.Function):
    """Given a record to `replay`, the op is linear, and its adjoint is the same op with the two stages exchanged."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        b: Tensor | None,
        first: Tensor | None,
        second: Tensor | None,
        plans: Plans,
        slope: float,
        clamp: float,
        replay: Tensor | None,
        keep_record: bool,
        layout: torch.memory_format,  # That of x. In a backward pass, `torch.compile` may not let us ask.
    ) -> Tensor:
        stages = (first, *plans[0].flatten(), second, *plans[1].flatten())
        y, record = registry.filtered_lrelu(x, b, *stages, slope, clamp, replay, keep_record)
        ctx.save_for_backward(first, second, record if replay is None else replay)
        ctx.plans, ctx.size, ctx.slope, ctx.layout = plans, x.shape, slope, layout
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        first, second, record = ctx.saved_tensors
        plans = ctx.plans[1].adjoint(ctx.plans[0].output_size(ctx.size)), ctx.plans[0].adjoint(ctx.size)
        dy = registry.arrange_gradient(dy, ctx.layout)
        dx = _FilteredLRelu.apply(dy, None, second, first, plans, ctx.slope, math.inf, record, False, ctx.layout)
        db = dx.sum((0, 2, 3)) if ctx.needs_input_grad[1] else None
        return dx, db, None, None, None, None, None, None, None, None
