"""The two resamplings of `filtered_lrelu`, and the kernel that runs them with the activation between."""

from typing import Any

import torch
from torch import Tensor

from torch_utils import kernels
from torch_utils.kernels import registry
from torch_utils.kernels.layout import memory_format
from torch_utils.kernels.resampling import Padding, Resampling
from torch_utils.ops import bias_act, upfirdn2d

Filters = tuple[Tensor | None, Tensor | None]
Plans = tuple[Resampling, Resampling]


def plan(filters: Filters, up: int, down: int, padding: Padding, gain: float, flip_filter: bool) -> Plans:
    # A positive gain commutes with the leaky ReLU, so the first filter can carry it.
    first = Resampling.plan(filters[0], up, 1, padding, flip_filter, gain * up**2)
    return first, Resampling.plan(filters[1], 1, down, 0, flip_filter, 1)


def adjoint(plans: Plans, size: torch.Size) -> Plans:
    """The plans of the gradient for an input of this size. They take the filters in the opposite order."""
    return plans[1].adjoint(plans[0].output_size(size)), plans[0].adjoint(size)


def typical(filters: Filters, plans: Plans, clamp: float | None) -> tuple[tuple[int, int], Plans] | None:
    """The filters' ranks and stand-ins for the plans: all that decides which compiled code runs.

    The result is `None` if the stages must run in steps. With a clamp of 0 no gradient may pass, but the kernel's
    record counts a sample that is 0 already as not clamped.
    """
    ranks = upfirdn2d.filter_rank(filters[0]), upfirdn2d.filter_rank(filters[1])
    first = plans[0].typical(ranks[0], plans[1].x.down)
    return (ranks, (first, plans[1])) if first and plans[1].typical(ranks[1]) and clamp != 0 else None


def trial_filters(ranks: tuple[int, int], plans: Plans, device: torch.device) -> list[Filters]:
    """Filters for the self-check: arbitrary ones, and symmetric ones, which have CPU kernels of their own."""
    first, second = (
        upfirdn2d.trial_filter(ranks[0], plans[0], device),
        upfirdn2d.trial_filter(ranks[1], plans[1], device),
    )
    if first is None or second is None or first.ndim == 2:
        return [(first, second)]
    symmetric = (second + second.flip(0)) / 2
    if second.ndim == 2:  # A radial filter is a sum of a few separable ones.
        terms = min(3, *second.shape)
        symmetric = (symmetric[:, :terms, None] * (second + second.flip(1))[:terms]).sum(1) / 2
    return [(first, second), ((first + first.flip(0)) / 2, symmetric)]


def in_steps(
    x: Tensor, b: Tensor | None, filters: Filters, plans: Plans, slope: float, clamp: float | None, impl: str
) -> Tensor:
    """The portable version, and with native steps the way for filters too large to fuse."""
    x = upfirdn2d.resample(bias_act.bias_act(x, b, impl=impl), filters[0], plans[0], impl)
    x = bias_act.bias_act(x, act="lrelu", alpha=slope, gain=1, clamp=clamp, impl=impl)
    return upfirdn2d.resample(x, filters[1], plans[1], impl)


def in_one_pass(x: Tensor, b: Tensor | None, filters: Filters, plans: Plans, slope: float, clamp: float) -> Tensor:
    keep_record = kernels.needs_gradient(x, b)
    return _FilteredLRelu.apply(x, b, *filters, plans, slope, clamp, None, keep_record, memory_format(x))


def replay(
    x: Tensor,
    filters: Filters,
    plans: Plans,
    slope: float,
    record: Tensor,
    layout: torch.memory_format,
    clamp: float = 0,
) -> Tensor:
    """The stages with the activation's choices taken from `record`. Clamped samples become `clamp`, with their sign."""
    x = registry.arrange_gradient(x, layout)
    return _FilteredLRelu.apply(x, None, *filters, plans, slope, clamp, record, False, layout)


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
        stages = first, second, *registry.flatten_plans(plans)
        y, record = registry.filtered_lrelu(x, None, b, None, *stages, slope, clamp, replay, keep_record)
        ctx.save_for_backward(first, second, record if replay is None else replay)
        ctx.plans, ctx.size, ctx.slope, ctx.layout = plans, x.shape, slope, layout
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        first, second, record = ctx.saved_tensors
        dx = replay(dy, (second, first), adjoint(ctx.plans, ctx.size), ctx.slope, record, ctx.layout)
        db = dx.sum((0, 2, 3)) if ctx.needs_input_grad[1] else None
        return dx, db, None, None, None, None, None, None, None, None
