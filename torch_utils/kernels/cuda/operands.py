"""What the kernels ask of their tensors."""

from torch import Tensor

PACKET_BYTES = 16
"""The widest load."""


def aligned(x: Tensor) -> Tensor:
    """The dense `x`, copied if it is a slice that starts within a packet."""
    return x.clone() if x.data_ptr() % PACKET_BYTES else x


def divide_up(total: int, part: int) -> int:
    return -(-total // part)
