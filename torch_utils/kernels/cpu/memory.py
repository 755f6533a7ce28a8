"""Memory for the kernels' results.

PyTorch asks the C library for aligned memory. glibc then cannot put a tensor where one of the same size has just been
freed, because it needs a little more room to align it. Its heap so grows by a third beyond what is in use, and each
fresh page costs a fault. Large results therefore take plain memory from NumPy, and are aligned within it.
Such a tensor is like any other, except that its storage cannot be resized.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_LARGE_BYTES = 2**20
_ALIGNMENT = 64


def empty(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An uninitialised tensor, whose strides must be dense."""
    size = math.prod(shape) * dtype.itemsize
    if size < _LARGE_BYTES:
        return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    try:
        memory = np.empty(size + _ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):  # Callers know PyTorch's error for a lack of memory, so let it raise that.
        return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    storage = torch.from_numpy(memory[-memory.ctypes.data % _ALIGNMENT :][:size]).untyped_storage()
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape, strides)


def empty_like(x: Tensor) -> Tensor:
    if x.nbytes < _LARGE_BYTES or not (x.is_contiguous() or x.is_contiguous(memory_format=torch.channels_last)):
        return torch.empty_like(x)
    return empty(x.shape, x.stride(), x.dtype)


def empty_channels_last(count: int, channels: int, height: int, width: int, dtype: torch.dtype) -> Tensor:
    return empty((count, channels, height, width), (height * width * channels, 1, width * channels, channels), dtype)
