"""The arrangements in memory that kernels read and write."""

import functools

import torch
from torch import Tensor


def is_channels_last(x: Tensor) -> bool:
    """Whether a batch's channels are neighbours in memory. With one channel or one pixel, it counts as planar."""
    shape = x.shape
    return len(shape) == 4 and x.stride(1) == 1 and shape[1] > 1 and shape[2] * shape[3] > 1


def memory_format(x: Tensor) -> torch.memory_format:
    return torch.channels_last if is_channels_last(x) else torch.contiguous_format


def packet_channels(x: Tensor) -> int:
    """0 for a planar batch, and otherwise the largest of 1, 2, 4 and 8 that divides the channels."""
    if not is_channels_last(x):
        return 0
    channels = x.shape[1]
    return 1 if channels % 2 else 2 if channels % 4 else 4 if channels % 8 else 8


def empty_images(x: Tensor, size: tuple[int, int], dtype: torch.dtype | None = None) -> Tensor:
    """An uninitialised batch with the count, channels and memory layout of `x`, and another height and width."""
    return torch.empty((*x.shape[:2], *size), dtype=dtype or x.dtype, device=x.device, memory_format=memory_format(x))


def like(x: Tensor, model: Tensor) -> Tensor:
    """`x` with the dtype and the strides of the dense tensor `model`."""
    return x if x.stride() == model.stride() and x.dtype == model.dtype else torch.empty_like(model).copy_(x)


def real(dtype: torch.dtype) -> torch.dtype:
    """The type of sums, filters and biases for tensors of this type."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def in_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x.to(dtype)`, without a call into PyTorch if there is nothing to convert."""
    return x if x.dtype == dtype else x.to(dtype)


def packed(x: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return None if x is None else in_type(x, dtype).contiguous()


def bias_indexing(y: Tensor, dim: int | None) -> tuple[int, int]:
    """(channels, stride), such that element i in the memory of the dense `y` takes `b[i // stride % channels]`.

    `dim` is the bias's axis, or `None` if there is no bias.
    """
    return (1, 1) if dim is None else (y.shape[dim], max(y.stride(dim), 1))


@functools.lru_cache(256)
def as_stored(clamp: float, dtype: torch.dtype) -> float:
    """What a clamped output of this type equals."""
    return torch.tensor(clamp, dtype=dtype, device="cpu").item() if dtype.itemsize < 4 else clamp


@functools.cache
def least_style(dtype: torch.dtype) -> float:
    """The smallest factor by which features of this type can be multiplied and later divided again.

    Kernels put it in place of any smaller style of the next layer. Beside styles of about 1, that changes the result by
    less than rounding it does.
    """
    return torch.finfo(dtype).tiny ** (1 if dtype == torch.float16 else 1 / 3)
