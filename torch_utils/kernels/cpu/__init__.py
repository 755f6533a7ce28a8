"""Calls the C++ kernels in this folder through ctypes. They see pointers, sizes and strides, and no PyTorch header."""

import ctypes
import functools
from ctypes import POINTER, Structure, c_double, c_int64, c_void_p
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torch_utils.kernels.cpu.compiler import build_library
from torch_utils.kernels.errors import BuildError, Unsupported
from torch_utils.kernels.layout import as_stored, bias_indexing, empty_images, like, packed
from torch_utils.kernels.resampling import Resampling

LANES = 16
"""Image planes that share a word of `filtered_lrelu`'s record."""


class Threads(Structure):
    _fields_ = (("pool", c_void_p), ("count", c_int64))


class Images(Structure):
    _fields_ = (("data", c_void_p), ("shape", c_int64 * 4), ("strides", c_int64 * 4))


class Filter(Structure):
    _fields_ = (
        ("taps", c_void_p),
        ("separable", c_int64),
        ("correlate", c_int64),
        ("x", c_int64 * 4),
        ("y", c_int64 * 4),
        ("gain", c_double),
    )


class Activation(Structure):
    _fields_ = (
        ("record", c_void_p),
        ("replay", c_int64),
        ("height", c_int64),
        ("width", c_int64),
        ("slope", c_double),
        ("clamp", c_double),
    )


_IMAGES, _FILTER, _CURVE = POINTER(Images), POINTER(Filter), [c_double] * 3
_SIGNATURES: dict[str, list[Any]] = {
    "bias_act": [c_int64, c_void_p, c_void_p, c_int64, c_int64, *_CURVE, c_void_p],
    "bias_act_gradient": [c_int64, c_void_p, c_void_p, *_CURVE, c_void_p],
    "upfirdn2d": [_IMAGES, _FILTER, _IMAGES],
    "filtered_lrelu": [_IMAGES, c_void_p, _FILTER, POINTER(Activation), _FILTER, _IMAGES],
}
_libraries: dict[str, ctypes.CDLL] = {}


def library(dtype: torch.dtype) -> ctypes.CDLL:
    """The kernels that serve tensors of this dtype, built on first use."""
    real = "double" if dtype == torch.float64 else "float"
    if real not in _libraries:
        path = build_library(real)
        try:
            loaded = ctypes.CDLL(str(path))
        except OSError as error:
            raise BuildError(
                f"Cannot load the CPU kernels: {error}. Set DNNLIB_CACHE_DIR to a folder that is not mounted noexec, "
                "or CXX to a compiler that suits this Python."
            ) from error
        for name, arguments in _SIGNATURES.items():
            getattr(loaded, name).argtypes = [POINTER(Threads), *arguments]
        _libraries[real] = loaded
    return _libraries[real]


@functools.cache
def _thread_pool() -> int | None:
    """`torch_parallel_for` from PyTorch's stable C interface. This probe can go once 2.10 is the oldest release."""
    for path in Path(torch.__file__).with_name("lib").glob("libtorch_cpu.*"):
        if function := getattr(ctypes.CDLL(str(path)), "torch_parallel_for", None):
            return ctypes.cast(function, c_void_p).value
    return None


def _call(name: str, dtype: torch.dtype, *arguments: Any) -> None:
    if getattr(library(dtype), name)(Threads(_thread_pool(), torch.get_num_threads()), *arguments):
        raise RuntimeError(f"PyTorch's thread pool failed to run the {name} kernel")


def _widen(x: Tensor) -> Tensor:
    """Half-precision tensors are computed in float32 and rounded once."""
    return x if x.itemsize >= 4 else x.float()


def _pointer(x: Tensor | None) -> int | None:
    return None if x is None else x.data_ptr()


def _images(x: Tensor) -> Images:
    return Images(x.data_ptr(), x.shape, x.stride())


def _filter(f: Tensor | None, plan: Resampling, dtype: torch.dtype) -> Filter:
    taps = torch.ones(1, 1, dtype=dtype) if f is None else f.to(dtype).contiguous()
    x, y = ((axis.up, axis.down, axis.before, axis.taps) for axis in (plan.x, plan.y))
    result = Filter(taps.data_ptr(), taps.ndim == 1, plan.correlate, x, y, plan.gain)
    result.owner = taps  # Keeps a converted copy alive until the call is over.
    return result


def empty_record(x: Tensor, size: tuple[int, int]) -> Tensor:
    """Room for two bits per sample of `x` at this height and width."""
    return x.new_empty(((x.shape[0] * x.shape[1] + LANES - 1) // LANES, *size), dtype=torch.int32)


def bias_act(x: Tensor, b: Tensor | None, dim: int, slope: float, gain: float, clamp: float) -> Tensor:
    y = torch.empty_like(_widen(x))
    source, bias = like(x, y), packed(b, y.dtype)
    channels, stride = bias_indexing(y, b, dim)
    arguments = (source.data_ptr(), _pointer(bias), channels, stride, slope, gain, clamp, y.data_ptr())
    _call("bias_act", y.dtype, y.numel(), *arguments)
    return y.to(x.dtype)


def bias_act_gradient(dy: Tensor, y: Tensor, slope: float, gain: float, clamp: float) -> Tensor:
    dx = torch.empty_like(_widen(y))
    grad, output = like(dy, dx), like(y, dx)
    arguments = (grad.data_ptr(), output.data_ptr(), slope, gain, as_stored(clamp, y.dtype), dx.data_ptr())
    _call("bias_act_gradient", dx.dtype, dx.numel(), *arguments)
    return dx.to(y.dtype)


def curved_bias_act(*arguments: Any) -> Tensor:
    raise Unsupported("on a CPU, PyTorch's own vectorised exp and tanh serve the curved activations")


def upfirdn2d(x: Tensor, f: Tensor | None, plan: Resampling) -> Tensor:
    source = _widen(x)
    y = empty_images(source, plan.output_size(x.shape))
    if y.numel():
        _call("upfirdn2d", y.dtype, _images(source), _filter(f, plan, y.dtype), _images(y))
    return y.to(x.dtype)


def filtered_lrelu(
    x: Tensor,
    b: Tensor | None,
    filters: tuple[Tensor | None, Tensor | None],
    plans: tuple[Resampling, Resampling],
    slope: float,
    clamp: float,
    record: Tensor | None,
    replay: bool,
) -> Tensor:
    """Resample, activate, resample. The activation's choices go into `record` or, with `replay`, come from it."""
    source = _widen(x)
    high_rate = plans[0].output_size(x.shape)
    y = empty_images(source, plans[1].output_size(high_rate))
    if y.numel():
        bias = packed(b, y.dtype)
        first, second = (_filter(f, plan, y.dtype) for f, plan in zip(filters, plans, strict=True))
        activation = Activation(_pointer(record), replay, *high_rate, slope, clamp)
        _call("filtered_lrelu", y.dtype, _images(source), _pointer(bias), first, activation, second, _images(y))
    return y.to(x.dtype)
