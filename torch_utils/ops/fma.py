"""Multiply-add with broadcasting."""

import torch
from torch import Tensor


def fma(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """`a * b + c` in one pass."""
    return torch.addcmul(c, a, b)
