"""The CUDA driver API, through ctypes. It comes with the graphics driver, not with a toolkit."""

import ctypes
import functools
import struct
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_uint, c_void_p
from typing import Any, NamedTuple

from torch_utils.kernels.errors import BuildError

_OUT_OF_MEMORY = 2
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76

_INT, _HANDLE = POINTER(c_int), POINTER(c_void_p)
SIGNATURES: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [_INT],
    "cuGetErrorString": [c_int, POINTER(c_char_p)],
    "cuDeviceGetCount": [_INT],
    "cuDeviceGet": [_INT, c_int],
    "cuDeviceGetName": [c_char_p, c_int, c_int],
    "cuDeviceGetAttribute": [_INT, c_int, c_int],
    "cuDevicePrimaryCtxRetain": [_HANDLE, c_int],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [_HANDLE],
    "cuModuleLoadData": [_HANDLE, c_void_p],
    "cuModuleGetFunction": [_HANDLE, c_void_p, c_char_p],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, _HANDLE, _HANDLE],
}


class DriverError(RuntimeError):
    def __init__(self, function: str, code: int) -> None:
        text = c_char_p()
        library().cuGetErrorString(code, byref(text))
        super().__init__(f"CUDA error in {function}: {(text.value or b'unknown').decode()} ({code})")
        self.is_out_of_memory = code == _OUT_OF_MEMORY


class Card(NamedTuple):
    name: str
    capability: int  # 80 for sm_80.


def library_name() -> str:
    return "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


@functools.cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(library_name())
    except OSError as error:
        raise BuildError(f"Cannot load NVIDIA's driver: {error}. Install or repair it.") from error
    for name, arguments in SIGNATURES.items():
        getattr(loaded, name).argtypes = arguments
    return loaded


def call(function: str, *arguments: Any) -> None:
    if code := getattr(library(), function)(*arguments):
        raise DriverError(function, code)


def _get(kind: Any, function: str, *arguments: Any) -> int:
    """The value that a function returns through its first parameter."""
    result = kind()
    call(function, byref(result), *arguments)
    return result.value


def version() -> tuple[int, int]:
    """The newest CUDA that the driver supports."""
    number = _get(c_int, "cuDriverGetVersion")
    return number // 1000, number % 1000 // 10


def cards() -> list[Card]:
    call("cuInit", 0)
    return [card(index) for index in range(_get(c_int, "cuDeviceGetCount"))]


def card(index: int) -> Card:
    device, name = _device(index), ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), device)
    major, minor = (_get(c_int, "cuDeviceGetAttribute", key, device) for key in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR))
    return Card(name.value.decode(errors="replace"), 10 * major + minor)


def _device(index: int) -> int:
    call("cuInit", 0)
    return _get(c_int, "cuDeviceGet", index)


@functools.cache
def _primary_context(index: int) -> int:
    return _get(c_void_p, "cuDevicePrimaryCtxRetain", _device(index))


def _call_on(index: int, function: str, *arguments: Any) -> None:
    """A thread may have another device's context current or, like autograd's before its first kernel, none."""
    call("cuCtxPushCurrent_v2", _primary_context(index))
    try:
        call(function, *arguments)
    finally:
        call("cuCtxPopCurrent_v2", c_void_p())


class Kernel:
    """A kernel of a cubin or PTX text, loaded on one device for good. `codes` are its parameters, as for `struct`."""

    def __init__(self, index: int, image: bytes, name: str, codes: str) -> None:
        module, self._function, self._index = c_void_p(), c_void_p(), index
        _call_on(index, "cuModuleLoadData", module, image)
        _call_on(index, "cuModuleGetFunction", self._function, module, name.encode())
        # The driver takes a pointer to each argument. One buffer holds those pointers, and then the arguments.
        pointers = "P" * len(codes)
        self._layout = struct.Struct(pointers + codes)
        self._offsets = [struct.calcsize(f"{pointers}{codes[:i]}0{code}") for i, code in enumerate(codes)]
        self._buffer_type = c_void_p * (self._layout.size // 8 + 1)

    def launch(self, blocks: int, threads: int, stream: int, values: list[Any]) -> None:
        buffer = self._buffer_type()
        base = ctypes.addressof(buffer)
        self._layout.pack_into(buffer, 0, *[base + offset for offset in self._offsets], *values)
        _call_on(self._index, "cuLaunchKernel", self._function, blocks, 1, 1, threads, 1, 1, 0, stream, buffer, None)
