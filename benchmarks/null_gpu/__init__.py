"""Two CUDA devices on which kernels do nothing, so that PyTorch's real CUDA host code runs without a card.

A library of our own takes the place of the CUDA runtime, the driver, cuBLAS, cuDNN and NCCL. The caching allocator,
autograd's threads, streams, fused Adam and graph capture are PyTorch's own. So memory, launches, waits and the time
spent on the host are real, and values are not: a tensor that was uploaded reads back as it was, a computed one as
zeros, and a computed boolean as true. cuDNN's workspace is not counted.
"""

import ctypes
import os
from pathlib import Path
from typing import NamedTuple

from benchmarks.null_gpu import build


class Card(NamedTuple):
    megabytes: int = 81000
    capability: int = 80  # 80 for sm_80.
    driver: int = 13000  # The newest CUDA that the driver supports, as 1000 * major + 10 * minor.
    spills: bool = False  # Allocations succeed beyond the card's size, as on Windows.
    unsupported: bool = False  # PyTorch has no code for this card.

    def environment(self) -> dict[str, str]:
        """The variables with which a new process has two such cards."""
        return {
            **{f"NULL_GPU_{name.upper()}": str(int(value)) for name, value in self._asdict().items()},
            "LD_PRELOAD": str(build.library()),
            "TORCH_CUDNN_V8_API_DISABLED": "1",  # The older interface has far fewer answers to make up.
            "GLOO_SOCKET_IFNAME": "lo",
        }


class Counts(NamedTuple):
    """What a process has asked of its cards."""

    launches: int  # Kernels and copies that the host queued one by one.
    own_launches: int  # Calls of our own kernels, recorded or not.
    waits: int
    recordings: int
    replays: int
    replayed_launches: int  # Kernels and copies inside those replays.
    faults: int  # Uses of CUDA that a card would refuse or get wrong. Each prints a line.

    @classmethod
    def now(cls) -> "Counts":
        """In a process that runs on the null GPU."""
        return cls(*(ctypes.c_long * len(cls._fields)).in_dll(_library(), "null_gpu_counts"))

    def since(self) -> "Counts":
        return Counts(*(now - before for now, before in zip(Counts.now(), self, strict=True)))


def read_report(path: Path) -> list[tuple[set[int], Counts]]:
    """For each process that ran with NULL_GPU_REPORT=path: the devices that it used, and its counts."""
    rows = (map(int, line.split()) for line in path.read_text().splitlines())
    return [({index for index in (0, 1) if mask >> index & 1}, Counts(*counts)) for mask, *counts in rows]


def _library() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ["LD_PRELOAD"])
