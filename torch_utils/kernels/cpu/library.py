"""Calls the C++ kernels in this folder through ctypes. They see pointers, sizes and strides, and no PyTorch header."""

import ctypes
import functools
import struct
import sys
from ctypes import c_char_p, c_double, c_int64, c_void_p
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torch_utils.kernels.cpu import memory
from torch_utils.kernels.cpu.compiler import build_library, prebuilt_library
from torch_utils.kernels.errors import BuildError
from torch_utils.kernels.layout import in_type, least_style, packed, real
from torch_utils.kernels.resampling import Resampling

# The structures of the C++ sources travel as bytes, which take a fraction of the time that ctypes' classes do.
_THREADS = struct.Struct("PqP")
_IMAGES = struct.Struct("P8q")
_FILTER = struct.Struct("P10qd")
_FINISH = struct.Struct(f"P{_IMAGES.format}dP3dPd")

_OUT_OF_MEMORY = 1  # Of `Status` in common.h.

_CURVE = [c_double] * 3
_SIGNATURES: dict[str, list[Any]] = {
    "bias_act": [c_int64, c_void_p, c_void_p, c_int64, c_int64, *_CURVE, c_void_p],
    "bias_act_gradient": [c_int64, c_void_p, c_void_p, *_CURVE, c_void_p],
    "upfirdn2d": [c_char_p] * 4,
    "filtered_lrelu": [c_char_p] * 6,
    "filtered_lrelu_gradient": [*[c_char_p] * 7, c_void_p],
    "modulate": [c_char_p] * 3,
    "modulate_gradient": [*[c_char_p] * 5, c_void_p],
    "convolve": [c_char_p, c_void_p, c_char_p, *[c_int64] * 3, c_char_p, c_char_p],
    "kernel_energy": [c_int64, c_void_p, c_void_p],
    "weight_gradient": [c_char_p, c_char_p, c_int64, c_int64, c_char_p],
    **{f"direct_{wanted}": [c_char_p, c_char_p, c_char_p, c_int64, c_int64] for wanted in ("x", "weight", "y")},
}
_C_TYPES = {torch.float64: "double", torch.bfloat16: "BFloat16"}
_libraries: dict[str, ctypes.CDLL] = {}


def library(dtype: torch.dtype) -> ctypes.CDLL:
    """The kernels that serve tensors of this dtype. Unless they came prebuilt, their first use builds them."""
    stored = _C_TYPES.get(dtype, "float")
    if stored not in _libraries:
        prebuilt = prebuilt_library(stored)
        path = prebuilt or build_library(stored)
        try:
            loaded = ctypes.CDLL(str(path))
        except OSError as error:
            remedy = (
                "They came prebuilt. Install the package from its source instead, and it will build its own."
                if prebuilt
                else "Set DNNLIB_CACHE_DIR to a folder that is not mounted noexec, or CXX to a compiler that suits "
                "this Python."
            )
            raise BuildError(f"Cannot load the CPU kernels: {error}. {remedy}") from error
        for name, arguments in _SIGNATURES.items():
            getattr(loaded, name).argtypes = [c_char_p, *arguments]
        _libraries[stored] = loaded
    return _libraries[stored]


@functools.cache
def _thread_pool() -> int | None:
    """`torch_parallel_for` from PyTorch's stable C interface. This probe can go once 2.10 is the oldest release."""
    name = {"win32": "torch_cpu.dll", "darwin": "libtorch_cpu.dylib"}.get(sys.platform, "libtorch_cpu.so")
    path = Path(torch.__file__).with_name("lib") / name
    function = getattr(ctypes.CDLL(str(path)), "torch_parallel_for", None) if path.exists() else None
    return ctypes.cast(function, c_void_p).value if function else None


def call(name: str, dtype: torch.dtype, *arguments: Any) -> None:
    """Run a kernel. Like PyTorch's own operators on a CPU, it raises `RuntimeError` if it is refused memory."""
    kernel, threads = getattr(library(dtype), name), (_thread_pool() or 0, torch.get_num_threads())
    if (status := kernel(_THREADS.pack(*threads, 0), *arguments)) < 0:  # It asks for this many KB of working memory.
        with memory.reusing():
            scratch = memory.empty([-status * 1024], [1], torch.uint8)
        status = kernel(_THREADS.pack(*threads, scratch.data_ptr()), *arguments)
    if status:
        if status == _OUT_OF_MEMORY:
            raise RuntimeError(f"The {name} kernel can't allocate memory for its work. Use fewer or smaller images.")
        raise RuntimeError(f"The {name} kernel could not be run. STYLEGAN_KERNELS=portable does without it.")


def storable(x: Tensor) -> Tensor:
    """float16 goes through the kernels as float32, and is rounded once."""
    return x.float() if x.dtype == torch.float16 else x


def channels_last(x: Tensor) -> Tensor:
    """`storable`, and dense with its channels as neighbours."""
    return storable(x).contiguous(memory_format=torch.channels_last)


def pointer(x: Tensor | None) -> int:
    return 0 if x is None else x.data_ptr()


def images(x: Tensor) -> bytes:
    """`Tensor` in pixel.h."""
    return _IMAGES.pack(x.data_ptr(), *x.shape, *x.stride())


def filter_of(taps: Tensor, plan: Resampling) -> bytes:
    """`Filter` in filter.h. The caller keeps `taps` alive until the call is over."""
    x, y, correlate, gain = plan
    axes = x.up, x.down, x.before, x.taps, y.up, y.down, y.before, y.taps
    return _FILTER.pack(taps.data_ptr(), taps.ndim == 1, correlate, *axes, gain)


def finish(
    dtype: torch.dtype,
    scale: Tensor | None,
    noise: Tensor | None,
    strength: Tensor | None,
    b: Tensor | None,
    styles: Tensor | None,
    *curve: float,
) -> tuple[bytes, object]:
    """`Finish` in finish.h, for a result of this type, and what the caller keeps alive until the call is over."""
    exact = real(dtype)
    scale, b, styles = packed(scale, exact), packed(b, exact), packed(styles, exact)
    strides: tuple[int, ...] = 0, 0, 0, 0
    if noise is not None:
        noise = in_type(noise, exact)
        strides = noise.stride(0) if noise.ndim == 4 and noise.shape[0] > 1 else 0, 0, *noise.stride()[-2:]
    noise_fields = pointer(noise), 0, 0, 0, 0, *strides, 1 if strength is None else strength.item()
    data = _FINISH.pack(pointer(scale), *noise_fields, pointer(b), *curve, pointer(styles), least_style(dtype))
    return data, (scale, noise, b, styles)
