"""StyleGAN3's alias-free nonlinearity: a leaky ReLU applied at a raised sampling rate."""

import math
from typing import Any

import torch
from torch import Tensor

from torch_utils import kernels
from torch_utils.kernels import registry
from torch_utils.kernels.resampling import Padding, Resampling, sides
from torch_utils.ops import bias_act, upfirdn2d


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
    if kernels.use_native(x, impl):
        keep_record = torch.is_grad_enabled() and (x.requires_grad or (b is not None and b.requires_grad))
        limit = math.inf if clamp is None else float(clamp)
        return _FilteredLRelu.apply(x, b, fu, fd, (first, second), float(slope), limit, None, keep_record)

    x = upfirdn2d.portable(bias_act.bias_act(x, b, impl="ref"), fu, first)
    x = bias_act.bias_act(x, act="lrelu", alpha=slope, gain=1, clamp=clamp, impl="ref")
    return upfirdn2d.portable(x, fd, second)


class _FilteredLRelu(torch.autograd.Function):
    """Given a record to `replay`, the op is linear, and its adjoint is the same op with the two stages exchanged."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        b: Tensor | None,
        first: Tensor | None,
        second: Tensor | None,
        plans: tuple[Resampling, Resampling],
        slope: float,
        clamp: float,
        replay: Tensor | None,
        keep_record: bool,
    ) -> Tensor:
        stages = (first, *plans[0].flatten(), second, *plans[1].flatten())
        y, record = registry.filtered_lrelu(x, b, *stages, slope, clamp, replay, keep_record)
        ctx.save_for_backward(first, second, record if replay is None else replay)
        ctx.plans, ctx.size, ctx.slope = plans, x.shape, slope
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        first, second, record = ctx.saved_tensors
        plans = ctx.plans[1].adjoint(ctx.plans[0].output_size(ctx.size)), ctx.plans[0].adjoint(ctx.size)
        dx = _FilteredLRelu.apply(dy, None, second, first, plans, ctx.slope, math.inf, record, False)
        db = dx.sum((0, 2, 3)) if ctx.needs_input_grad[1] else None
        return dx, db, None, None, None, None, None, None, None
