"""Giving tensors the layout and the alignment that the kernels require."""

from torch import Tensor

from torch_utils.kernels.plans import Blank

PACKET_BYTES = 16
"""The size of the widest load instruction."""


def arranged(x: Tensor, blank: Blank) -> Tensor:
    """Return `x` with the strides and dtype of `blank`, aligned to `PACKET_BYTES`. It is copied only if necessary."""
    if x.stride() == blank.strides and x.dtype == blank.dtype and not x.data_ptr() % PACKET_BYTES:
        return x
    return blank.empty(x).copy_(x)


def aligned(x: Tensor | None) -> Tensor | None:
    """Return the dense tensor `x`, or a copy if it is not aligned to `PACKET_BYTES`."""
    return x.clone() if x is not None and x.data_ptr() % PACKET_BYTES else x


def divide_up(total: int, part: int) -> int:
    return -(-total // part)
