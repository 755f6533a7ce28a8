"""The native kernels as `torch.ops.stylegan.*`, which the dispatcher routes by device and `torch.compile` can trace.

These have no derivatives of their own; `torch_utils.ops` supplies them.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torch_utils.kernels import cpu, cuda
from torch_utils.kernels.cpu import convolution
from torch_utils.kernels.layout import empty_images, real
from torch_utils.kernels.resampling import Resampling

BACKENDS: dict[str, ModuleType] = {"cpu": cpu} if torch.version.hip else {"cpu": cpu, "cuda": cuda, "meta": cuda}
"""The kernels for each kind of device. The meta device has no data, and takes the path that a GPU would."""


def arrange_gradient(dy: Tensor, layout: torch.memory_format) -> Tensor:
    """CUDA kernels are compiled for a layout, and only that of the forward pass has been through the self-check."""
    return dy if BACKENDS[dy.device.type] is cpu else dy.contiguous(memory_format=layout)


def _register(
    name: str, schema: str, fake: Callable[..., Any], kernel: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """Without `kernel`, the arguments go straight to the backend's function of this name."""

    def in_backend(x: Tensor, *arguments: Any) -> Any:
        return getattr(BACKENDS[x.device.type], name)(x, *arguments)

    torch.library.define(f"stylegan::{name}", schema)
    torch.library.impl(f"stylegan::{name}", ("cpu", "cuda"), kernel or in_backend)
    torch.library.register_fake(f"stylegan::{name}", fake)
    return getattr(torch.ops.stylegan, name).default


def _empty_like(x: Tensor) -> Tensor:
    return empty_images(x, (x.shape[2], x.shape[3]))


def _upfirdn2d(x: Tensor, f: Tensor | None, plan: list[int], gain: float) -> Tensor:
    return BACKENDS[x.device.type].upfirdn2d(x, f, Resampling.unflatten(plan, gain))


def _upfirdn2d_fake(x: Tensor, f: Tensor | None, plan: list[int], gain: float) -> Tensor:
    return empty_images(x, Resampling.unflatten(plan, gain).output_size(x.shape))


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
    backend = BACKENDS[x.device.type]
    record = backend.empty_record(x, high_rate if keep_record else (0, 0))
    if not compute:
        return empty_images(x, plans[1].output_size(high_rate)), record
    used = record if keep_record else replay
    return backend.filtered_lrelu(x, b, (first, second), plans, slope, clamp, used, replay is not None), record


bias_act = _register(
    "bias_act",
    "(Tensor x, Tensor? b, int dim, float slope, float gain, float clamp) -> Tensor",
    lambda x, *_: torch.empty_like(x),
)
bias_act_gradient = _register(
    "bias_act_gradient",
    "(Tensor dy, Tensor y, float slope, float gain, float clamp) -> Tensor",
    lambda dy, y, *_: torch.empty_like(y),
)
curved_bias_act = _register(
    "curved_bias_act",
    "(Tensor x, Tensor? b, Tensor? dy, int order, int dim, str act, float alpha, float gain, float clamp) -> Tensor",
    lambda x, *_: torch.empty_like(x),
)
upfirdn2d = _register(
    "upfirdn2d", "(Tensor x, Tensor? f, SymInt[] plan, float gain) -> Tensor", _upfirdn2d_fake, _upfirdn2d
)
filtered_lrelu = _register(
    "filtered_lrelu",
    "(Tensor x, Tensor? b, Tensor? first, SymInt[] first_plan, float first_gain, Tensor? second, SymInt[] second_plan,"
    " float second_gain, float slope, float clamp, Tensor? replay, bool keep_record) -> (Tensor, Tensor)",
    lambda *arguments: _filtered_lrelu(*arguments, compute=False),
    _filtered_lrelu,
)

_FINISH = "Tensor? noise, Tensor? strength, Tensor? b, float slope, float gain, float clamp"
modulate = _register("modulate", f"(Tensor x, Tensor scale, {_FINISH}) -> Tensor", lambda x, *_: _empty_like(x))
modulate_gradient = _register(
    "modulate_gradient",
    "(Tensor dy, Tensor? y, Tensor x, Tensor scale, Tensor? noise, float slope, float gain, float clamp)"
    " -> (Tensor, Tensor)",
    lambda dy, y, x, *_: (_empty_like(x), x.new_empty((len(x), 3, x.shape[1]), dtype=real(x.dtype))),
)

# Only for the CPU. On a GPU, cuDNN has tensor cores.
convolve = _register(
    "convolve",
    f"(Tensor x, Tensor? styles, Tensor weight, Tensor? phases, int padding, Tensor? scale, {_FINISH}) -> Tensor",
    lambda x, styles, weight, phases, padding, *_: convolution.empty_result(x, weight, phases, padding),
    convolution.convolve,
)
weight_gradient = _register(
    "weight_gradient",
    "(Tensor x, Tensor dy, int stride, int padding) -> Tensor",
    lambda x, dy, *_: x.new_empty(dy.shape[1], x.shape[1], 3, 3),
    convolution.weight_gradient,
)
