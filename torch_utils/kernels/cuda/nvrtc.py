"""NVIDIA's run-time compiler, which PyTorch's CUDA builds bring along. It needs no toolkit and no host compiler."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch

from torch_utils.kernels.errors import BuildError

_INT, _TEXTS = POINTER(c_int), POINTER(c_char_p)
SIGNATURES: dict[str, list[Any]] = {
    "nvrtcVersion": [_INT, _INT],
    "nvrtcGetNumSupportedArchs": [_INT],
    "nvrtcGetSupportedArchs": [_INT],
    "nvrtcCreateProgram": [POINTER(c_void_p), c_char_p, c_char_p, c_int, _TEXTS, _TEXTS],
    "nvrtcCompileProgram": [c_void_p, c_int, _TEXTS],
    "nvrtcDestroyProgram": [POINTER(c_void_p)],
    **{f"nvrtcGet{part}Size": [c_void_p, POINTER(c_size_t)] for part in ("CUBIN", "PTX", "ProgramLog")},
    **{f"nvrtcGet{part}": [c_void_p, c_char_p] for part in ("CUBIN", "PTX", "ProgramLog")},
}


class Nvrtc:
    def __init__(self, path: str | Path) -> None:
        # NVRTC opens this companion by name when it first compiles, and its folder may be on no search path.
        for builtins in Path(path).parent.glob("*nvrtc-builtins*") if Path(path).is_absolute() else ():
            with contextlib.suppress(OSError):
                if ".alt" not in builtins.name:
                    ctypes.CDLL(str(builtins))
        self.path, self._library = str(path), ctypes.CDLL(str(path))
        for name, arguments in SIGNATURES.items():
            getattr(self._library, name).argtypes = arguments
        major, minor, count = c_int(), c_int(), c_int()
        self._call("nvrtcVersion", byref(major), byref(minor))
        self._call("nvrtcGetNumSupportedArchs", byref(count))
        capabilities = (c_int * count.value)()
        self._call("nvrtcGetSupportedArchs", capabilities)
        self.version, self.capabilities = (major.value, minor.value), list(capabilities)

    def __str__(self) -> str:
        return f"NVRTC {self.version[0]}.{self.version[1]}"

    def compile(self, source: str, capability: int) -> bytes:
        return self.compile_with_log(source, capability)[0]

    def compile_with_log(self, source: str, capability: int, options: Sequence[str] = ()) -> tuple[bytes, str]:
        """A cubin or, for a card newer than this NVRTC, PTX for the driver to finish."""
        target = max((known for known in self.capabilities if known <= capability), default=None)
        if target is None:
            raise BuildError(f"{self} is too new for this card (sm_{capability}). Run `stylegan doctor` for the fix.")
        kind, prefix = ("CUBIN", "sm") if target == capability else ("PTX", "compute")
        flags = [flag.encode() for flag in ("--std=c++17", f"--gpu-architecture={prefix}_{target}", *options)]
        program = c_void_p()
        self._call("nvrtcCreateProgram", byref(program), source.encode(), b"kernel.cu", 0, None, None)
        try:
            failed = self._library.nvrtcCompileProgram(program, len(flags), (c_char_p * len(flags))(*flags))
            log = self._read(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if failed:
                raise BuildError(
                    f"{self} failed:\n{log[-2000:]}\nReinstall PyTorch, or set STYLEGAN_CUDA_COMPILER=nvcc."
                )
            return self._read(program, kind), log
        finally:
            self._call("nvrtcDestroyProgram", byref(program))

    def _read(self, program: c_void_p, part: str) -> bytes:
        size = c_size_t()
        self._call(f"nvrtcGet{part}Size", program, byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        self._call(f"nvrtcGet{part}", program, buffer)
        return buffer.raw

    def _call(self, function: str, *arguments: Any) -> None:
        if code := getattr(self._library, function)(*arguments):
            raise BuildError(f"{function} in {self.path} returned error {code}. Reinstall PyTorch.")


@functools.cache
def find() -> Nvrtc | None:
    """The NVRTC of PyTorch's CUDA release: from pip's packages, from conda's, or else from the system."""
    major = (torch.version.cuda or "").partition(".")[0]
    if not major:
        return None
    package = Path(torch.__file__).parent
    roots = [package.parent, *(Path(entry).absolute() for entry in sys.path if entry)]
    folders = [package / "lib", *(place for root in roots for place in sorted(root.glob("nvidia/*/lib")))]
    folders += [Path(sys.prefix, part) for part in ("lib", "bin", "Library/bin")]
    name = f"nvrtc64_{major}{2 if major == '11' else 0}_0.dll" if sys.platform == "win32" else _soname(major)
    # Some wheels put a hash into the names of the libraries that they bundle.
    files = [path for place in folders for path in (place / name, *place.glob(name.replace(".so", "-????????.so")))]
    for candidate in [*(str(path) for path in files if path.is_file()), name]:
        with contextlib.suppress(OSError, AttributeError):
            return Nvrtc(candidate)
    return None


def _soname(major: str) -> str:
    return f"libnvrtc.so.{'11.2' if major == '11' else major}"
