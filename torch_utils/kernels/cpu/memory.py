"""One region of memory that is used again and again, for the kernels' large results and their working memory.

The C library gives large blocks back to the system as soon as they are freed, and the page faults of the next tensor
can take longer than the kernel that fills it. It also cannot put one of PyTorch's aligned tensors where one of the same
size has just been, so its heap grows by a third beyond what is in use.

The storage of a tensor in the region cannot be resized. So the region serves only inside `reusing`, which the
generators and the trainer put around their intermediate results. An operator that a user calls returns a normal tensor.
"""

import contextlib
import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_LARGE_BYTES = 2**20
_REGION_BYTES = 2**29  # Only the pages that have been used are resident. What does not fit is left to PyTorch.
_ALIGNMENT = 64


class _Block(NamedTuple):
    start: int
    end: int
    owner: weakref.ref[np.ndarray]  # The block is free once this array is gone, and with it the tensor's storage.


class _Region:
    def __init__(self) -> None:
        self._memory: np.ndarray | None = None
        self._blocks: list[_Block] = []
        self._lock = threading.Lock()

    def take(self, size: int) -> np.ndarray | None:
        """The first free range that is large enough, or `None`."""
        if not self._lock.acquire(blocking=False):  # In a forked process, the thread that holds it may not exist.
            return None
        try:
            return self._first_fit(size)
        except MemoryError:
            return None
        finally:
            self._lock.release()

    def _first_fit(self, size: int) -> np.ndarray | None:
        if self._memory is None:
            self._memory = np.empty(_REGION_BYTES, np.uint8)  # NumPy asks Linux for huge pages.
        blocks = [block for block in self._blocks if block.owner() is not None]
        start, index = -self._memory.ctypes.data % _ALIGNMENT, 0
        while index < len(blocks) and blocks[index].start < start + size:
            start, index = blocks[index].end, index + 1
        if start + size > _REGION_BYTES:
            return None
        owner = self._memory[start : start + size]
        blocks.insert(index, _Block(start, start + size + -size % _ALIGNMENT, weakref.ref(owner)))
        self._blocks = blocks
        return owner


_region = _Region()
_is_reusing = ContextVar("is_reusing", default=False)


@contextlib.contextmanager
def reusing() -> Iterator[None]:
    """Inside the block, this thread's large results come from the region."""
    token = _is_reusing.set(True)
    try:
        yield
    finally:
        _is_reusing.reset(token)


def resizable(x: Tensor) -> Tensor:
    """A result of `reusing` in the form in which a user may get it: copied, if it lies in the region."""
    return x if x.untyped_storage().resizable() else x.clone()


def empty(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An uninitialised tensor, whose strides must be dense."""
    size = math.prod(shape) * dtype.itemsize
    if size < _LARGE_BYTES or not _is_reusing.get() or (memory := _region.take(size)) is None:
        return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    # Once detached, this is the storage's only owner. Autograd then adds other gradients to it in place.
    return torch.from_numpy(memory).view(dtype).as_strided(shape, strides).detach()


def empty_like(x: Tensor) -> Tensor:
    if x.nbytes < _LARGE_BYTES or not (x.is_contiguous() or x.is_contiguous(memory_format=torch.channels_last)):
        return torch.empty_like(x)
    return empty(x.shape, x.stride(), x.dtype)


def empty_channels_last(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    _, channels, height, width = shape
    return empty(shape, (height * width * channels, 1, width * channels, channels), dtype)
