"""The CUDA calls that recording a graph needs: a stream, a memory pool, and the capture itself."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from dnnlib.errors import UserError

_ROOM_FOR_GAPS = 1.05  # The graphs start with this many times the memory that their tensors take.


class Unrecordable(Exception):
    """CUDA graphs cannot be used. The message completes a sentence that ends in "because"."""


class Recorder:
    def __init__(self, device: torch.device) -> None:
        self._stream, self.needed_bytes = torch.cuda.Stream(device), 0

    @contextlib.contextmanager
    def on_own_stream(self) -> Iterator[None]:
        """Use a side stream. The default one cannot be recorded, and cuBLAS must run on the side stream beforehand."""
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # One stream cannot use what another has cached.
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            torch.cuda.synchronize()
            torch.cuda.empty_cache()

    def check_usable(self, reason: str) -> None:
        """Older releases of PyTorch leave their random generator and their allocator unusable if a recording fails."""
        try:
            with torch.random.fork_rng([self._stream.device]):
                torch.rand(1, device=self._stream.device)
            torch.cuda.empty_cache()
        except RuntimeError as error:
            raise UserError(
                f"Cannot record a step as a CUDA graph, because {reason.rstrip('.')}. PyTorch {torch.__version__} "
                "cannot go on after that. Run the command again with --cuda-graphs=0."
            ) from error

    @contextlib.contextmanager
    def refusing_waits(self) -> Iterator[None]:
        """Turn any synchronisation with the host into an exception, since it would break a recording."""
        before = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns that this mode is a prototype.
            torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        except RuntimeError as error:
            if "synchronizing" not in str(error):
                raise
            raise Unrecordable("a network exchanges values with the host, as .item() does") from error
        finally:
            torch.cuda.set_sync_debug_mode(before)

    @contextlib.contextmanager
    def measuring_memory(self) -> Iterator[None]:
        """Notes how much memory the passes in the block take."""
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        yield
        self.needed_bytes = torch.cuda.max_memory_allocated() - before

    @contextlib.contextmanager
    def recording(self, pool: Any) -> Iterator[Any]:
        graph = torch.cuda.CUDAGraph()
        # The data loader's thread goes on pinning memory meanwhile, and NCCL's goes on watching its events.
        with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
            if pool is None:
                # A graph's memory pool cannot be released and split again. If it starts as one block, freed
                # neighbours merge, and far less is lost in gaps. The block is freed at once, but stays in the pool.
                torch.empty(int(_ROOM_FOR_GAPS * self.needed_bytes), dtype=torch.uint8, device=self._stream.device)
                torch.cuda.reset_peak_memory_stats()  # It counts as reserved, and the passes count what they allocate.
            yield graph
