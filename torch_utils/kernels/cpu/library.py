"""Calls the C++ kernels in this folder through ctypes. They see pointers, sizes and strides, and no PyTorch header."""

import ctypes
import functools
from ctypes import POINTER, Structure, c_double, c_int64, c_void_p
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torch_utils.kernels.cpu.compiler import build_library
from torch_utils.kernels.errors import BuildError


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


class Finish(Structure):
    _fields_ = (
        ("scale", c_void_p),
        ("noise", Images),
        ("strength", c_double),
        ("bias", c_void_p),
        ("slope", c_double),
        ("gain", c_double),
        ("clamp", c_double),
    )


_IMAGES, _FILTER, _FINISH, _CURVE = POINTER(Images), POINTER(Filter), POINTER(Finish), [c_double] * 3
_SIGNATURES: dict[str, list[Any]] = {
    "bias_act": [c_int64, c_void_p, c_void_p, c_int64, c_int64, *_CURVE, c_void_p],
    "bias_act_gradient": [c_int64, c_void_p, c_void_p, *_CURVE, c_void_p],
    "upfirdn2d": [_IMAGES, _FILTER, _IMAGES],
    "filtered_lrelu": [_IMAGES, c_void_p, _FILTER, POINTER(Activation), _FILTER, _IMAGES],
    "modulate": [_IMAGES, _FINISH, _IMAGES],
    "modulate_gradient": [_IMAGES, _IMAGES, _IMAGES, _FINISH, _IMAGES, c_void_p],
    "convolve": [_IMAGES, c_void_p, _IMAGES, c_int64, _FINISH, _IMAGES],
    "weight_gradient": [_IMAGES, _IMAGES, c_int64, c_int64, _IMAGES],
}
_C_TYPES = {torch.float64: "double", torch.bfloat16: "Brain"}
_libraries: dict[str, ctypes.CDLL] = {}


def library(dtype: torch.dtype) -> ctypes.CDLL:
    """The kernels that serve tensors of this dtype, built on first use."""
    stored = _C_TYPES.get(dtype, "float")
    if stored not in _libraries:
        path = build_library(stored)
        try:
            loaded = ctypes.CDLL(str(path))
        except OSError as error:
            raise BuildError(
                f"Cannot load the CPU kernels: {error}. Set DNNLIB_CACHE_DIR to a folder that is not mounted noexec, "
                "or CXX to a compiler that suits this Python."
            ) from error
        for name, arguments in _SIGNATURES.items():
            getattr(loaded, name).argtypes = [POINTER(Threads), *arguments]
        _libraries[stored] = loaded
    return _libraries[stored]


@functools.cache
def _thread_pool() -> int | None:
    """`torch_parallel_for` from PyTorch's stable C interface. This probe can go once 2.10 is the oldest release."""
    for path in Path(torch.__file__).with_name("lib").glob("libtorch_cpu.*"):
        if function := getattr(ctypes.CDLL(str(path)), "torch_parallel_for", None):
            return ctypes.cast(function, c_void_p).value
    return None


def call(name: str, dtype: torch.dtype, *arguments: Any) -> None:
    if getattr(library(dtype), name)(Threads(_thread_pool(), torch.get_num_threads()), *arguments):
        raise RuntimeError(f"PyTorch's thread pool failed to run the {name} kernel")


def storable(x: Tensor) -> Tensor:
    """float16 goes through the kernels as float32, and is rounded once."""
    return x.float() if x.dtype == torch.float16 else x


def channels_last(x: Tensor) -> Tensor:
    """`storable`, and dense with its channels as neighbours."""
    return storable(x).contiguous(memory_format=torch.channels_last)


def pointer(x: Tensor | None) -> int | None:
    return None if x is None else x.data_ptr()


def images(x: Tensor) -> Images:
    return Images(x.data_ptr(), x.shape, x.stride())
