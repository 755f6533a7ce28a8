"""The CUDA driver API, through ctypes. It comes with the graphics driver, not with a toolkit."""

import ctypes
import functools
import struct
import sys
import threading
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_uint, c_void_p
from typing import Any, NamedTuple

from torch_utils.kernels.errors import BuildError

_OUT_OF_MEMORY, _STUB_LIBRARY, _NO_DEVICE = 2, 34, 100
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
    "cuCtxGetCurrent": [_HANDLE],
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
        self.means_no_card = code in (_STUB_LIBRARY, _NO_DEVICE)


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
    """Call the driver in device `index`'s context. A thread may have another context, or none as autograd's do."""
    call("cuCtxPushCurrent_v2", _primary_context(index))
    try:
        call(function, *arguments)
    finally:
        call("cuCtxPopCurrent_v2", c_void_p())


class Arguments:
    """A kernel's arguments as the driver takes them: a pointer to each, and then the arguments themselves.

    `codes` are its parameters, as for `struct`. The tensors come first, and are the only part that changes.
    """

    def __init__(self, codes: str, numbers: Sequence[float]) -> None:
        pointers, self.addresses = "P" * len(codes), struct.Struct("P" * codes.count("P"))
        layout = struct.Struct(pointers + codes)
        offsets = [struct.calcsize(f"{pointers}{codes[:i]}0{code}") for i, code in enumerate(codes)]
        self.buffer, self.start, self.lock = (c_void_p * (layout.size // 8 + 1))(), offsets[0], threading.Lock()
        places = [ctypes.addressof(self.buffer) + offset for offset in offsets]
        layout.pack_into(self.buffer, 0, *places, *[0] * codes.count("P"), *numbers)
        self.stream, self.context = c_void_p(), c_void_p()
        self.context_pointer = byref(self.context)


class Kernel:
    """A kernel from a cubin or PTX, loaded on one device for the life of the process."""

    def __init__(self, index: int, image: bytes, name: str) -> None:
        module, self._function, self._index = c_void_p(), c_void_p(), index
        _call_on(index, "cuModuleLoadData", module, image)
        _call_on(index, "cuModuleGetFunction", self._function, module, name.encode())
        self._context = _primary_context(index)
        # These copies have no `argtypes`, because ctypes' conversions would take longer than the launch.
        self._get_context, self._launch = library()["cuCtxGetCurrent"], library()["cuLaunchKernel"]

    def launch(self, blocks: int, threads: int, stream: int, arguments: Arguments, addresses: Sequence[int]) -> None:
        with arguments.lock:  # The driver has copied the arguments by the time it returns.
            arguments.addresses.pack_into(arguments.buffer, arguments.start, *addresses)
            arguments.stream.value = stream
            given = self._function, blocks, 1, 1, threads, 1, 1, 0, arguments.stream, arguments.buffer, None
            if self._get_context(arguments.context_pointer) or arguments.context.value != self._context:
                _call_on(self._index, "cuLaunchKernel", *given)
            elif code := self._launch(*given):
                raise DriverError("cuLaunchKernel", code)
