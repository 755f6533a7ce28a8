"""Takes a variant from source to a launch: compiled once per kind of card, and loaded once per device."""

import ctypes
import functools
import os
from typing import Protocol

import torch
from torch import Tensor

from dnnlib.errors import UserError
from torch_utils.kernels import build, cache
from torch_utils.kernels.cuda import driver, nvcc, nvrtc
from torch_utils.kernels.cuda.variant import Variant
from torch_utils.kernels.errors import BuildError

_MAX_INT = 2**31 - 1  # Also the most blocks in a grid.


class Compiler(Protocol):
    """Its `str` names it and its version."""

    def compile(self, source: str, capability: int) -> bytes: ...


@functools.cache
def compiler() -> Compiler:
    """NVRTC, or nvcc if that is missing, unless `STYLEGAN_CUDA_COMPILER` names one of them."""
    chosen = os.environ.get("STYLEGAN_CUDA_COMPILER") or "auto"
    if chosen not in ("auto", "nvrtc", "nvcc"):
        raise UserError(f"STYLEGAN_CUDA_COMPILER={chosen} is not known. Set it to auto, nvrtc or nvcc.")
    if found := (chosen != "nvcc" and nvrtc.find()) or (chosen != "nvrtc" and nvcc.find()):
        return found
    missing = "neither NVRTC nor nvcc was" if chosen == "auto" else f"STYLEGAN_CUDA_COMPILER={chosen} was not"
    raise BuildError(
        f"Cannot build the CUDA kernels: {missing} found. NVRTC comes with PyTorch's CUDA builds, so reinstall PyTorch "
        "with pip. For nvcc, point CUDA_HOME at a toolkit."
    )


def binary(variant: Variant, capability: int) -> bytes:
    tool, source = compiler(), variant.source()

    def compile_it() -> bytes:
        build.announce(f"the CUDA kernels with {tool}")
        return tool.compile(source, capability)

    return cache.fetch(f"{variant.name}-sm{capability}", [str(tool), source], ".bin", compile_it).read_bytes()


@functools.cache
def _function(variant: Variant, index: int) -> int:
    try:
        return driver.load(index, binary(variant, driver.card(index).capability), variant.name)
    except driver.DriverError as error:
        if error.is_out_of_memory:
            raise torch.cuda.OutOfMemoryError(str(error)) from error
        raise BuildError(
            f"Cannot load a kernel made by {compiler()}: {error}. Update NVIDIA's driver, or see `stylegan doctor`."
        ) from error


def launch(variant: Variant, device: torch.device, blocks: int, **arguments: Tensor | float | None) -> None:
    """Queue the kernel on the device's current stream. Arguments are named as in its source, and `None` is null."""
    if blocks == 0:
        return
    values = []
    for name, kind in variant.parameters.items():
        value = arguments[name]
        values.append(kind(value.data_ptr() if isinstance(value, Tensor) else value))
        if kind is ctypes.c_int32 and values[-1].value != value:
            raise ValueError(f"{variant.name} cannot take {name}={value}; split the tensor")
    if blocks > _MAX_INT:
        raise ValueError(f"{variant.name} cannot take a tensor that needs {blocks} blocks; split it")
    index, stream = device.index or 0, torch.cuda.current_stream(device).cuda_stream
    driver.launch(index, _function(variant, index), blocks, variant.threads, stream, values)
