"""Bias, activation, gain and clamp as one operator."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dnnlib import EasyDict
from torch_utils import kernels
from torch_utils.kernels import registry
from torch_utils.kernels.selfcheck import exact_noise

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "linear": lambda x, alpha=None: x,
    "relu": lambda x, alpha=None: F.relu(x),
    "lrelu": lambda x, alpha=0.2: F.leaky_relu(x, alpha),
    "tanh": lambda x, alpha=None: x.tanh(),
    "sigmoid": lambda x, alpha=None: x.sigmoid(),
    "elu": lambda x, alpha=None: F.elu(x),
    "selu": lambda x, alpha=None: F.selu(x),
    "softplus": lambda x, alpha=None: F.softplus(x),
    "swish": lambda x, alpha=None: F.silu(x),
}

activation_funcs = {
    name: EasyDict(
        func=function,
        def_alpha=0.2 if name == "lrelu" else 0,
        def_gain=math.sqrt(2) if name in ("relu", "lrelu", "swish") else 1,
        cuda_idx=index,
        ref={"linear": "", "swish": "x"}.get(name, "y"),
        has_2nd_grad=name not in ("linear", "relu", "lrelu"),
    )
    for index, (name, function) in enumerate(_FUNCTIONS.items(), start=1)
}
"""The activations by name. `def_gain` is the factor that keeps a signal's magnitude."""


def bias_act(
    x: Tensor,
    b: Tensor | None = None,
    dim: int = 1,
    act: str = "linear",
    alpha: float | None = None,
    gain: float | None = None,
    clamp: float | None = None,
    impl: str = "cuda",
) -> Tensor:
    """`clip(gain * act(x + b), -clamp, clamp)`, with `b` along axis `dim`.

    `alpha` is the slope of `lrelu`. It and `gain` default to the activation's entry in `activation_funcs`.
    """
    if act not in activation_funcs:
        raise ValueError(f"unknown activation {act!r}; choose from {', '.join(activation_funcs)}")
    check_arguments(x, b, dim, clamp)
    entry = activation_funcs[act]
    alpha = float(entry["def_alpha"] if alpha is None else alpha)
    gain = float(entry["def_gain"] if gain is None else gain)

    typical = ("lrelu", 0.25) if left_slope(act, alpha) >= 0 else (act, -0.25)
    only_adds = act == "linear" and gain == 1 and clamp is None and impl == "cuda"
    if not only_adds and kernels.use_native("bias_act", x, b, impl, _trial, *typical):
        return _native(x, b, dim, act, alpha, gain, math.inf if clamp is None else float(clamp))

    if b is not None:
        x = x + b.to(x.dtype).reshape(b.shape[0], *[1] * (x.ndim - 1 - dim))
    x = entry["func"](x, alpha=alpha)
    if gain != 1:
        x = x * gain
    return x if clamp is None else _clip(x, clamp)


def _clip(x: Tensor, clamp: float) -> Tensor:
    if clamp == 0:  # A constant has no gradient, but older releases of PyTorch pass one where x is on the bound.
        return x.clamp(0, 0) * 0
    if x.is_floating_point() and clamp > torch.finfo(x.dtype).max:  # PyTorch refuses a bound that overflows.
        clamp = math.inf
    return x.clamp(-clamp, clamp)


def check_arguments(x: Tensor, b: Tensor | None, dim: int, clamp: float | None) -> None:
    """Refuse a bias or a clamp that does not fit `x`."""
    if b is not None and (not 0 <= dim < x.ndim or b.shape != (x.shape[dim],)):
        raise ValueError(f"a bias of shape {list(b.shape)} does not fit axis {dim} of a {list(x.shape)} tensor")
    if b is not None and b.device != x.device:
        raise ValueError(f"the bias is on {b.device} and the input on {x.device}; move it with .to()")
    check_clamp(clamp)


def check_clamp(clamp: float | None) -> None:
    if clamp is not None and not clamp >= 0:
        raise ValueError(f"clamp must be None or at least 0, not {clamp}")


def _native(x: Tensor, b: Tensor | None, dim: int, act: str, alpha: float, gain: float, clamp: float) -> Tensor:
    if (slope := left_slope(act, alpha)) >= 0:
        if kernels.is_differentiated(x, b):
            return _BiasAct.apply(x, b, dim, (slope, gain, clamp), act != "linear")
        return registry.bias_act(x, b, dim, slope, gain, clamp)
    return _Curve.apply(x, b, None, 0, (dim, act, alpha, gain, clamp))


def left_slope(act: str, alpha: float = 0.2) -> float:
    """The slope left of zero, if the output's sign shows which slope applied. Otherwise the result is negative."""
    return alpha if act == "lrelu" else 1.0 if act == "linear" else 0.0 if act == "relu" else -1.0


def _trial(x: Tensor, native: bool, act: str, alpha: float) -> Tensor:
    b = exact_noise((x.shape[1],), x.device, seed=3) + 1 / 16  # Keeps the sums off the kink at zero.
    return _native(x, b, 1, act, alpha, 2, 1.7) if native else bias_act(x, b, 1, act, alpha, 2, 1.7, impl="ref")


def _bias_gradient(dx: Tensor, dim: int) -> Tensor:
    others = [axis for axis in range(dx.ndim) if axis != dim]
    return dx.sum(others) if others else dx


class _BiasAct(torch.autograd.Function):
    """A piecewise-linear activation. It keeps only its output, which the next layer keeps anyway."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, b: Tensor | None, dim: int, curve: tuple[float, ...], is_relu: bool) -> Tensor:
        y = registry.bias_act(x, b, dim, *curve)
        ctx.save_for_backward(y)
        ctx.dim, ctx.curve, ctx.is_relu = dim, curve, is_relu
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (y,) = ctx.saved_tensors
        if kernels.is_differentiated(dy, y):
            # As in PyTorch, a second derivative reaches through a ReLU as zeros, and through a clamp not at all. Adam
            # tells the two apart: it counts a step for the first only.
            dx = Slopes.apply(dy, y if ctx.is_relu else y.detach(), ctx.curve)
        else:
            dx = registry.bias_act_gradient(dy, y, *ctx.curve)
        return dx, _bias_gradient(dx, ctx.dim) if ctx.needs_input_grad[1] else None, None, None, None


class Slopes(torch.autograd.Function):
    """Multiplies by the slope at which each element of `y` was made. A pointwise product is its own adjoint."""

    @staticmethod
    def forward(ctx: Any, dy: Tensor, y: Tensor, curve: tuple[float, ...]) -> Tensor:
        ctx.save_for_backward(y)
        ctx.curve = curve
        return registry.bias_act_gradient(dy, y, *curve)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (y,) = ctx.saved_tensors
        if kernels.is_differentiated(grad, y):
            return Slopes.apply(grad, y, ctx.curve), None, None
        return registry.bias_act_gradient(grad, y, *ctx.curve), None, None


class _Curve(torch.autograd.Function):
    """Any other activation (order 0), or `dy` times its first or second derivative."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, b: Tensor | None, dy: Tensor | None, order: int, curve: tuple[Any, ...]) -> Tensor:
        if order > 2:
            raise NotImplementedError("native bias_act has two derivatives; for more, pass impl='ref'")
        ctx.save_for_backward(x, b, dy)
        ctx.order, ctx.curve = order, curve
        return registry.curved_bias_act(x, b, dy, order, *curve)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, b, dy = ctx.saved_tensors
        dx = _Curve.apply(x, b, grad if dy is None else grad * dy, ctx.order + 1, ctx.curve)
        db = _bias_gradient(dx, ctx.curve[0]) if ctx.needs_input_grad[1] else None
        ddy = _Curve.apply(x, b, grad, ctx.order, ctx.curve) if ctx.needs_input_grad[2] else None
        return dx, db, ddy, None, None
