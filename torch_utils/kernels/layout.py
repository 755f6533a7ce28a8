"""The arrangements in memory that kernels read and write."""

import torch
from torch import Tensor


def is_channels_last(x: Tensor) -> bool:
    """Whether a batch's channels are neighbours in memory. With one channel or one pixel, it counts as planar."""
    return x.ndim == 4 and x.stride(1) == 1 and x.shape[1] > 1 and x.shape[2] * x.shape[3] > 1


def memory_format(x: Tensor) -> torch.memory_format:
    return torch.channels_last if is_channels_last(x) else torch.contiguous_format


def packet_channels(x: Tensor) -> int:
    """0 for a planar batch, and otherwise the largest of 1, 2, 4 and 8 that divides the channels."""
    if not is_channels_last(x):
        return 0
    return 1 if x.shape[1] % 2 else 2 if x.shape[1] % 4 else 4 if x.shape[1] % 8 else 8


def empty_images(x: Tensor, size: tuple[int, int], dtype: torch.dtype | None = None) -> Tensor:
    """An uninitialised batch with the count, channels and memory layout of `x`, and another height and width."""
    return torch.empty((*x.shape[:2], *size), dtype=dtype or x.dtype, device=x.device, memory_format=memory_format(x))


def like(x: Tensor, model: Tensor) -> Tensor:
    """`x` with the dtype and the strides of the dense tensor `model`."""
    return x if x.stride() == model.stride() and x.dtype == model.dtype else torch.empty_like(model).copy_(x)


def real(dtype: torch.dtype) -> torch.dtype:
    """The type of sums, filters and biases for tensors of this type."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def packed(x: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return None if x is None else x.to(dtype).contiguous()


def bias_indexing(y: Tensor, b: Tensor | None, dim: int) -> tuple[int, int]:
    """(channels, stride), such that element i in the memory of the dense `y` takes `b[i // stride % channels]`."""
    return (1, 1) if b is None else (y.shape[dim], max(y.stride(dim), 1))


def as_stored(clamp: float, dtype: torch.dtype) -> float:
    """What a clamped output of this type equals."""
    return torch.tensor(clamp, dtype=dtype, device="cpu").item() if dtype.itemsize < 4 else clamp
