"""The native kernels as `torch.ops.stylegan.*`, which the dispatcher routes by device and `torch.compile` can trace.

These have no derivatives of their own; `torch_utils.ops` supplies them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_utils.kernels import cpu
from torch_utils.kernels.resampling import Resampling


def _register(name: str, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Callable[..., Any]:
    torch.library.define(f"stylegan::{name}", schema)
    torch.library.impl(f"stylegan::{name}", "cpu", kernel)
    torch.library.register_fake(f"stylegan::{name}", fake)
    return getattr(torch.ops.stylegan, name).default


def _upfirdn2d(x: Tensor, f: Tensor | None, plan: list[int], gain: float) -> Tensor:
    return cpu.upfirdn2d(x, f, Resampling.unflatten(plan, gain))


def _upfirdn2d_fake(x: Tensor, f: Tensor | None, plan: list[int], gain: float) -> Tensor:
    return cpu.empty_images(x, Resampling.unflatten(plan, gain).output_size(x.shape))


def _filtered_lrelu(
    x: Tensor,
    b: Tensor | None,
    first: Tensor | None,
    first_plan: list[int],
    first_gain: float,
    second: Tensor | None,
    second_plan: list[int],
    second_gain: float,
    slope: float,
    clamp: float,
    replay: Tensor | None,
    keep_record: bool,
    *,
    compute: bool = True,
) -> tuple[Tensor, Tensor]:
    plans = Resampling.unflatten(first_plan, first_gain), Resampling.unflatten(second_plan, second_gain)
    high_rate = plans[0].output_size(x.shape)
    record = cpu.empty_record(x, high_rate if keep_record else (0, 0))
    if not compute:
        return cpu.empty_images(x, plans[1].output_size(high_rate)), record
    used = record if keep_record else replay
    return cpu.filtered_lrelu(x, b, (first, second), plans, slope, clamp, used, replay is not None), record


bias_act = _register(
    "bias_act",
    "(Tensor x, Tensor? b, int dim, float slope, float gain, float clamp) -> Tensor",
    cpu.bias_act,
    lambda x, *_: torch.empty_like(x),
)
bias_act_gradient = _register(
    "bias_act_gradient",
    "(Tensor dy, Tensor y, float slope, float gain, float clamp) -> Tensor",
    cpu.bias_act_gradient,
    lambda dy, y, *_: torch.empty_like(y),
)
upfirdn2d = _register(
    "upfirdn2d", "(Tensor x, Tensor? f, SymInt[] plan, float gain) -> Tensor", _upfirdn2d, _upfirdn2d_fake
)
filtered_lrelu = _register(
    "filtered_lrelu",
    "(Tensor x, Tensor? b, Tensor? first, SymInt[] first_plan, float first_gain, Tensor? second, SymInt[] second_plan,"
    " float second_gain, float slope, float clamp, Tensor? replay, bool keep_record) -> (Tensor, Tensor)",
    _filtered_lrelu,
    lambda *arguments: _filtered_lrelu(*arguments, compute=False),
)
