"""Collective operations that do nothing in a single process."""

from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor, nn


def is_active() -> bool:
    return dist.is_available() and dist.is_initialized()


def world_size() -> int:
    return dist.get_world_size() if is_active() else 1


def sum_(tensor: Tensor) -> Tensor:
    """Replace `tensor` by its sum over all ranks."""
    if is_active():
        dist.all_reduce(tensor)
    return tensor


def broadcast_(tensors: Iterable[Tensor]) -> None:
    """Give every rank the values of rank 0."""
    if is_active():
        for tensor in tensors:
            dist.broadcast(tensor.detach(), src=0)


def average_gradients(parameters: Iterable[nn.Parameter], limit: float = 1e5) -> None:
    """Average the gradients that exist over all ranks, in one message. NaN becomes 0, and infinity `limit`."""
    reached = [(parameter, parameter.grad) for parameter in parameters if parameter.grad is not None]
    if not reached:
        return
    flat = torch.cat([grad.reshape(-1) for _, grad in reached])
    if is_active():
        sum_(flat).div_(world_size())
    flat.nan_to_num_(nan=0, posinf=limit, neginf=-limit)
    for (parameter, grad), part in zip(reached, flat.split([grad.numel() for _, grad in reached]), strict=True):
        # Fused optimisers walk a parameter and its gradient in memory order, so the layouts have to agree.
        parameter.grad = part.view_as(grad) if parameter.is_contiguous() else grad.copy_(part.view(grad.shape))
