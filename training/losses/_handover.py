"""Tensors that one phase of a step leaves for a later one."""

import torch
from torch import Tensor

from torch_utils.kernels.layout import is_channels_last


class Handover:
    """Each has a row for every image of the rank's batch, and stays at one address, where CUDA graphs find it."""

    def __init__(self, batch: int) -> None:
        self._batch = batch
        self._tensors: dict[str, Tensor] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def put(self, name: str, rows: slice, values: Tensor) -> None:
        if name not in self._tensors:
            layout = torch.channels_last if values.ndim == 4 and is_channels_last(values) else torch.contiguous_format
            shape = self._batch, *values.shape[1:]
            self._tensors[name] = torch.empty(shape, dtype=values.dtype, device=values.device, memory_format=layout)
        self._tensors[name][rows].copy_(values.detach())

    def get(self, name: str, rows: slice) -> Tensor:
        return self._tensors[name][rows]
