"""Replaying a phase's forward and backward passes as one CUDA graph, which spares the CPU thousands of launches.

This has never run on a GPU.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dnnlib.errors import UserError
from stylegan.devices import is_out_of_memory
from torch_utils import training_stats
from training.phases import Phase

Inputs = tuple[Tensor, ...]


class _Recording(NamedTuple):
    """A graph, and the tensors at the fixed addresses that it reads and writes."""

    graph: Any
    inputs: Inputs
    gradients: list[Tensor | None]
    reports: list[tuple[str, Tensor]]


class PhaseGraphs:
    """A phase runs as usual the first time, which builds its kernels, and is recorded the second time.

    All graphs share their memory. So a phase's gradients must be used before the next phase runs.
    """

    def __init__(self) -> None:
        self._warm: set[str] = set()
        self._recordings: dict[str, _Recording] = {}

    def run(self, phase: Phase, inputs: Inputs, accumulate: Callable[[Phase, Inputs], None]) -> None:
        """As `accumulate(phase, inputs)`, which must do the same on the device every time."""
        if phase.name not in self._warm:
            accumulate(phase, inputs)
            self._warm.add(phase.name)
            return
        if phase.name not in self._recordings:
            self._recordings[phase.name] = self._record(phase, inputs, accumulate)
        recording = self._recordings[phase.name]
        for fixed, given in zip(recording.inputs, inputs, strict=True):
            fixed.copy_(given)
        recording.graph.replay()
        for parameter, gradient in zip(phase.parameters, recording.gradients, strict=True):
            parameter.grad = gradient
        for name, values in recording.reports:
            training_stats.report(name, values)

    def clear(self) -> None:
        """Call this when shapes or addresses have changed."""
        self._warm.clear()
        self._recordings.clear()

    def _record(self, phase: Phase, inputs: Inputs, accumulate: Callable[[Phase, Inputs], None]) -> _Recording:
        graph, fixed = torch.cuda.CUDAGraph(), tuple(tensor.clone() for tensor in inputs)
        pool = next((recording.graph.pool() for recording in self._recordings.values()), None)
        try:
            # The data loader's thread goes on pinning memory meanwhile.
            with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"), training_stats.withheld() as reports:
                accumulate(phase, fixed)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            raise UserError(
                f"Cannot record {phase.name} as a CUDA graph: {error}\nA network that reads values from the device "
                "cannot be recorded. Go on with --cuda-graphs=0."
            ) from error
        return _Recording(graph, fixed, [parameter.grad for parameter in phase.parameters], reports)
