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

    # The kernel covers the piecewise-linear curves. PyTorch's own vectorised exp and tanh serve the smooth ones.
    slope = {"linear": 1.0, "relu": 0.0, "lrelu": alpha}.get(act, -1.0)
    only_adds = act == "linear" and gain == 1 and clamp is None
    if kernels.use_native(x, impl) and slope >= 0 and not only_adds:
        curve = (slope, gain, math.inf if clamp is None else float(clamp))
        return _BiasAct.apply(x, b, dim, curve, act != "linear")

    if b is not None:
        x = x + b.to(x.dtype).reshape(b.shape[0], *[1] * (x.ndim - 1 - dim))
    x = entry["func"](x, alpha=alpha)
    if gain != 1:
        x = x * gain
    return x if clamp is None else x.clamp(-clamp, clamp)


def check_arguments(x: Tensor, b: Tensor | None, dim: int, clamp: float | None) -> None:
    """Refuse a bias or a clamp that does not fit `x`."""
    if b is not None and (not 0 <= dim < x.ndim or b.shape != x.shape[dim : dim + 1]):
        raise ValueError(f"a bias of shape {list(b.shape)} does not fit axis {dim} of a {list(x.shape)} tensor")
    if clamp is not None and clamp < 0:
        raise ValueError(f"clamp must be None or at least 0, not {clamp}")


class _BiasAct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, b: Tensor | None, dim: int, curve: tuple[float, ...], bends: bool) -> Tensor:
        y = registry.bias_act(x, b, dim, *curve)
        ctx.save_for_backward(y)
        ctx.dim, ctx.curve, ctx.bends = dim, curve, bends
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (y,) = ctx.saved_tensors
        # As in PyTorch, a second derivative reaches through a ReLU as zeros, and through a clamp not at all. Adam
        # tells the two apart: it counts a step for the first only.
        dx = _Slopes.apply(dy, y if ctx.bends else y.detach(), ctx.curve)
        db = None
        if ctx.needs_input_grad[1]:
            others = [axis for axis in range(dx.ndim) if axis != ctx.dim]
            db = dx.sum(others) if others else dx
        return dx, db, None, None, None


class _Slopes(torch.autograd.Function):
    """Multiplies by the slope at which each element of `y` was made. A pointwise product is its own adjoint."""

    @staticmethod
    def forward(ctx: Any, dy: Tensor, y: Tensor, curve: tuple[float, ...]) -> Tensor:
        ctx.save_for_backward(y)
        ctx.curve = curve
        return registry.bias_act_gradient(dy, y, *curve)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _Slopes.apply(grad, ctx.saved_tensors[0], ctx.curve), None, None
