"""The native kernels as `torch.ops.stylegan.*`, which the dispatcher routes by device and `torch.compile` can trace.

These have no derivatives of their own; `torch_utils.ops` supplies them.
"""

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torch_utils import _optimisations
from torch_utils.kernels import cpu, cuda
from torch_utils.kernels.cpu import convolution
from torch_utils.kernels.layout import empty_images, real
from torch_utils.kernels.resampling import Resampling

BACKENDS: dict[str, ModuleType] = {"cpu": cpu} if torch.version.hip else {"cpu": cpu, "cuda": cuda, "meta": cuda}
"""The kernels for each kind of device. The meta device has no data, and takes the path that a GPU would."""

_are_calls_direct = False


@contextlib.contextmanager
def direct_calls() -> Iterator[None]:
    """Inside the block, kernels are called without PyTorch's dispatcher, which takes microseconds for each.

    Dispatch modes and the profiler's table of operators then do not see them. So this is for the trainer's own steps.
    """
    global _are_calls_direct
    before, _are_calls_direct = _are_calls_direct, _optimisations.direct_calls
    try:
        yield
    finally:
        _are_calls_direct = before


def _backend(x: Tensor) -> ModuleType:
    return BACKENDS["cpu" if x.is_cpu else "cuda"]


def arrange_gradient(dy: Tensor, layout: torch.memory_format) -> Tensor:
    """CUDA kernels are compiled for a layout, and only that of the forward pass has been through the self-check."""
    return dy if BACKENDS[dy.device.type] is cpu else dy.contiguous(memory_format=layout)


def _register(
    name: str, schema: str, fake: Callable[..., Any], kernel: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """Without `kernel`, the arguments go straight to the backend's function of this name."""

    def in_backend(x: Tensor, *arguments: Any) -> Any:
        return getattr(_backend(x), name)(x, *arguments)

    torch.library.define(f"stylegan::{name}", schema)
    torch.library.impl(f"stylegan::{name}", ("cpu", "cuda"), direct := kernel or in_backend)
    torch.library.register_fake(f"stylegan::{name}", fake)
    dispatched = getattr(torch.ops.stylegan, name).default

    def call(x: Tensor, *arguments: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling() and _are_calls_direct and type(x) is Tensor and not x.is_meta:
            return direct(x, *arguments)
        return dispatched(x, *arguments)

    return call


def _empty_like(x: Tensor) -> Tensor:
    return empty_images(x, (x.shape[2], x.shape[3]))


def _upfirdn2d(x: Tensor, f: Tensor | None, plan: list[int], gain: float) -> Tensor:
    return _backend(x).upfirdn2d(x, f, Resampling.unflatten(plan, gain))


def _upfirdn2d_fake(x: Tensor, f: Tensor | None, plan: list[int], gain: float) -> Tensor:
    return empty_images(x, Resampling.unflatten(plan, gain).output_size(x.shape))


def _filtered_lrelu(
    x: Tensor,
    gains: Tensor | None,
    b: Tensor | None,
    styles: Tensor | None,
    first: Tensor | None,
    second: Tensor | None,
    geometry: list[int],
    first_gain: float,
    second_gain: float,
    slope: float,
    clamp: float,
    replay: Tensor | None,
    keep_record: bool,
    *,
    compute: bool = True,
) -> tuple[Tensor, Tensor]:
    plans = _both_plans(geometry, first_gain, second_gain)
    high_rate = plans[0].output_size(x.shape)
    backend = _backend(x)
    record = backend.empty_record(x, high_rate if keep_record else (0, 0))
    if not compute:
        return empty_images(x, plans[1].output_size(high_rate)), record
    used, factors = record if keep_record else replay, (gains, b, styles)
    return backend.filtered_lrelu(x, factors, (first, second), plans, slope, clamp, used, replay is not None), record


def _filtered_lrelu_gradient(
    dy: Tensor,
    y: Tensor,
    gains: Tensor | None,
    b: Tensor | None,
    styles: Tensor | None,
    first: Tensor | None,
    second: Tensor | None,
    geometry: list[int],
    first_gain: float,
    second_gain: float,
    slope: float,
    clamp: float,
    record: Tensor,
    *,
    compute: bool = True,
) -> tuple[Tensor, Tensor]:
    plans = _both_plans(geometry, first_gain, second_gain)
    if not compute:
        dx = empty_images(y, plans[1].output_size(plans[0].output_size(y.shape)))
        return dx, y.new_empty((3, *y.shape[:2]), dtype=real(y.dtype))
    return _backend(y).filtered_lrelu_gradient(dy, y, (gains, b, styles), (first, second), plans, slope, clamp, record)


def flatten_plans(plans: tuple[Resampling, Resampling]) -> tuple[list[int], float, float]:
    """The two stages of `filtered_lrelu`, as its schema takes them."""
    (first, first_gain), (second, second_gain) = plans[0].flatten(), plans[1].flatten()
    return first + second, first_gain, second_gain


def _both_plans(geometry: list[int], first_gain: float, second_gain: float) -> tuple[Resampling, Resampling]:
    half = len(geometry) // 2
    return Resampling.unflatten(geometry[:half], first_gain), Resampling.unflatten(geometry[half:], second_gain)


def _empty_sums(x: Tensor, kinds: int) -> Tensor:
    return x.new_empty((x.shape[0], kinds, x.shape[1]), dtype=real(x.dtype))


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

_CHAIN = (
    "Tensor? gains, Tensor? b, Tensor? styles, Tensor? first, Tensor? second, SymInt[] geometry, float first_gain,"
    " float second_gain, float slope, float clamp"
)
filtered_lrelu = _register(
    "filtered_lrelu",
    f"(Tensor x, {_CHAIN}, Tensor? replay, bool keep_record) -> (Tensor, Tensor)",
    lambda *arguments: _filtered_lrelu(*arguments, compute=False),
    _filtered_lrelu,
)
filtered_lrelu_gradient = _register(
    "filtered_lrelu_gradient",
    f"(Tensor dy, Tensor y, {_CHAIN}, Tensor record) -> (Tensor, Tensor)",
    lambda *arguments: _filtered_lrelu_gradient(*arguments, compute=False),
    _filtered_lrelu_gradient,
)

_FINISH = "Tensor? noise, Tensor? strength, Tensor? b, Tensor? next_styles, float slope, float gain, float clamp"
modulate = _register("modulate", f"(Tensor x, Tensor scale, {_FINISH}) -> Tensor", lambda x, *_: _empty_like(x))
modulate_gradient = _register(
    "modulate_gradient",
    "(Tensor dy, Tensor? y, Tensor x, Tensor scale, Tensor? noise, float slope, float gain, float clamp)"
    " -> (Tensor, Tensor)",
    lambda dy, y, x, *_: (_empty_like(x), _empty_sums(x, 3)),
)
modulate_gradient_from_output = _register(
    "modulate_gradient_from_output",
    f"(Tensor dy, Tensor y, Tensor scale, {_FINISH}) -> (Tensor, Tensor)",
    lambda dy, y, *_: (_empty_like(y), _empty_sums(y, 4)),
)

# Only for the CPU. On a GPU, cuDNN has tensor cores.
convolve = _register(
    "convolve",
    "(Tensor x, Tensor? styles, Tensor weight, SymInt[] size, int stride, int padding, bool flip, Tensor? scale,"
    f" {_FINISH}) -> Tensor",
    lambda x, styles, weight, size, *_: convolution.empty_result(x, weight, size),
    convolution.convolve,
)
convolve_and_double = _register(
    "convolve_and_double",
    f"(Tensor x, Tensor styles, Tensor weight, Tensor f, bool flip, Tensor scale, {_FINISH}) -> Tensor",
    lambda x, styles, weight, *_: convolution.empty_result(x, weight, (2 * x.shape[2], 2 * x.shape[3])),
    convolution.convolve_and_double,
)
kernel_energy = _register(
    "kernel_energy",
    "(Tensor weight) -> Tensor",
    lambda weight: weight.new_empty(weight.shape[:2]),
    convolution.kernel_energy,
)
weight_gradient = _register(
    "weight_gradient",
    "(Tensor x, Tensor dy, int stride, int padding) -> Tensor",
    lambda x, dy, *_: x.new_empty(dy.shape[1], x.shape[1], 3, 3),
    convolution.weight_gradient,
)
convolve_directly = _register(
    "convolve_directly",
    "(Tensor a, Tensor b, int slot, SymInt[] shape, int stride, int padding) -> Tensor",
    convolution.empty_partial,
    convolution.convolve_directly,
)
