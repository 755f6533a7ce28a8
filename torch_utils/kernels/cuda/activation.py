"""Launches bias_act.cu."""

import functools

import torch
from torch import Tensor

from torch_utils.kernels.cuda import launcher
from torch_utils.kernels.cuda.operands import PACKET_BYTES, aligned, divide_up
from torch_utils.kernels.cuda.variant import Variant
from torch_utils.kernels.layout import as_stored, bias_indexing, like, real

_THREADS = 256
_ORDERS = ("kValue", "kFirstDerivative", "kSecondDerivative")


def bias_act(x: Tensor, b: Tensor | None, dim: int, slope: float, gain: float, clamp: float) -> Tensor:
    return _run("kValue", x, b, None, dim, "lrelu", slope, gain, clamp)


def bias_act_gradient(dy: Tensor, y: Tensor, slope: float, gain: float, clamp: float) -> Tensor:
    return _run("kSlopeOfOutput", y, None, dy, 0, "lrelu", slope, gain, as_stored(clamp, y.dtype))


def curved_bias_act(
    x: Tensor, b: Tensor | None, dy: Tensor | None, order: int, dim: int, act: str, *numbers: float
) -> Tensor:
    return _run(_ORDERS[order], x, b, dy, dim, act, *numbers)


@functools.cache
def _variant(dtype: torch.dtype, act: str, mode: str) -> Variant:
    curve = "kLeaky" if act == "lrelu" else f"k{act.title()}"
    return Variant.of("bias_act", real(dtype), _THREADS, T=dtype, curve=curve, mode=mode)


def _run(mode: str, x: Tensor, b: Tensor | None, dy: Tensor | None, dim: int, act: str, *numbers: float) -> Tensor:
    y = torch.empty_like(x)
    channels, stride = bias_indexing(y, b, dim)
    launcher.launch(
        _variant(x.dtype, act, mode),
        x.device,
        divide_up(y.nbytes, PACKET_BYTES * _THREADS),
        x=aligned(like(x, y)),
        bias=None if b is None else aligned(b.to(real(x.dtype)).contiguous()),
        dy=None if dy is None else aligned(like(dy, y)),
        y=y,
        size=y.numel(),
        channels=channels,
        stride=stride,
        **dict(zip(("alpha", "gain", "clamp"), numbers, strict=True)),
    )
    return y
