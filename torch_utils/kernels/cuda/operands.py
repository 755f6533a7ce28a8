"""What the kernels ask of their tensors."""

from torch import Tensor

from torch_utils.kernels.plans import Blank

PACKET_BYTES = 16
"""The widest load."""


def arranged(x: Tensor, blank: Blank) -> Tensor:
    """`x` with the strides and the type of `blank`, starting at a whole packet. It is copied only if need be."""
    if x.stride() == blank.strides and x.dtype == blank.dtype and not x.data_ptr() % PACKET_BYTES:
        return x
    return blank.empty(x).copy_(x)


def aligned(x: Tensor | None) -> Tensor | None:
    """The dense `x`, copied if it is a slice that starts within a packet."""
    return x.clone() if x is not None and x.data_ptr() % PACKET_BYTES else x


def divide_up(total: int, part: int) -> int:
    return -(-total // part)
