"""Compiles a kernel variant once per GPU architecture, loads it once per device, and launches it."""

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

_MAX_BLOCKS = 2**31 - 1
_MAX_LENGTH = 2**31 - 2**22  # Leaves an `int` room for the padding, the taps and the tile that a kernel adds to it.
_STREAMS_HAVE_HANDLES = hasattr(torch, "accelerator") and hasattr(torch.Stream, "native_handle")


class Compiler(Protocol):
    """A CUDA compiler. Its `str` is its name and version."""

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
def _kernel(variant: Variant, index: int) -> driver.Kernel:
    try:
        image = binary(variant, driver.card(index).capability)
        return driver.Kernel(index, image, variant.name)
    except driver.DriverError as error:
        if error.is_out_of_memory:
            raise torch.cuda.OutOfMemoryError(str(error)) from error
        raise BuildError(
            f"Cannot load a kernel made by {compiler()}: {error}. Update NVIDIA's driver, or see `stylegan doctor`."
        ) from error


def current_stream(index: int) -> int:
    """Return the handle of the current stream. The first method is five times faster, but old releases lack it."""
    if _STREAMS_HAVE_HANDLES:
        return torch.accelerator.current_stream(index).native_handle  # type: ignore[attr-defined]
    return torch.cuda.current_stream(index).cuda_stream


def check_lengths(variant: Variant, *lengths: float) -> None:
    """Refuse lengths that would overflow the 32-bit positions with which a kernel works along one axis."""
    if (longest := max(map(abs, lengths), default=0)) > _MAX_LENGTH:
        raise ValueError(
            f"{variant.name} cannot take a tensor with an axis this long: it would count to {longest}, and the limit "
            f"is {_MAX_LENGTH}; split it"
        )


class Launch:
    """A prepared launch: a kernel with its device, grid size and scalar arguments. Call it with the tensors."""

    def __init__(self, variant: Variant, device: torch.device, blocks: int, **numbers: float) -> None:
        if blocks > _MAX_BLOCKS:
            raise ValueError(f"{variant.name} cannot take a tensor that needs {blocks} blocks; split it")
        self.variant, self.real, self._index, self._blocks = variant, variant.real, device.index or 0, blocks
        check_lengths(variant, *(numbers[name] for name, code in variant.parameters.items() if code == "i"))
        given = [numbers[name] for name, code in variant.parameters.items() if code != "P"]
        self._arguments = driver.Arguments("".join(variant.parameters.values()), given)

    def __call__(self, *tensors: Tensor | None) -> None:
        """Queue the kernel on the device's current stream. Tensors come in its source's order, and `None` is null."""
        if self._blocks:
            addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
            kernel, stream = _kernel(self.variant, self._index), current_stream(self._index)
            kernel.launch(self._blocks, self.variant.threads, stream, self._arguments, addresses)
