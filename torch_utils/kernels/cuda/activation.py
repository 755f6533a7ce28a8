"""Launches bias_act.cu."""

import torch
from torch import Tensor

from torch_utils.kernels.cuda.launcher import Launch
from torch_utils.kernels.cuda.operands import PACKET_BYTES, aligned, arranged, divide_up
from torch_utils.kernels.cuda.variant import Variant
from torch_utils.kernels.layout import as_stored, bias_indexing, packed, real
from torch_utils.kernels.plans import Blank, per_shape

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


def _variant(dtype: torch.dtype, act: str, mode: str) -> Variant:
    curve = "kLeaky" if act == "lrelu" else f"k{act.title()}"
    return Variant.of("bias_act", real(dtype), _THREADS, T=dtype, curve=curve, mode=mode)


@per_shape
def _plan(
    x: Tensor, mode: str, bias_dim: int | None, act: str, alpha: float, gain: float, clamp: float
) -> tuple[Launch, Blank]:
    y = torch.empty_like(x)
    channels, stride = bias_indexing(y, bias_dim)
    blocks = divide_up(y.nbytes, PACKET_BYTES * _THREADS)
    numbers = {"size": y.numel(), "channels": channels, "stride": stride, "alpha": alpha, "gain": gain, "clamp": clamp}
    return Launch(_variant(x.dtype, act, mode), x.device, blocks, **numbers), Blank.of(y)


def _run(mode: str, x: Tensor, b: Tensor | None, dy: Tensor | None, dim: int, act: str, *numbers: float) -> Tensor:
    launch, blank = _plan(x, mode, None if b is None else dim, act, *numbers)
    y = blank.empty(x)
    launch(arranged(x, blank), aligned(packed(b, launch.real)), None if dy is None else arranged(dy, blank), y)
    return y
