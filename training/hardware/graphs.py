"""Replaying a phase's forward and backward passes as one CUDA graph, which spares the host thousands of launches.

Optimisers, ADA's controller and the exchange between ranks stay outside the graphs, so each rank decides for itself.
Before a graph is used, it is rehearsed: its first replay has to give what an ordinary pass gives. A rehearsal changes
no state, so a run gives the same results with graphs as without.
"""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dnnlib.errors import first_line
from dnnlib.notices import notify
from stylegan.devices import is_out_of_memory
from torch_utils import training_stats
from training.hardware._capture import Recorder, Unrecordable
from training.hardware._host_state import HostState
from training.losses._objective import PhaseResult
from training.phases import Phase

Inputs = tuple[Tensor, ...]
Accumulate = Callable[[Phase, Inputs], PhaseResult]

_MOST_COMPARED = 2**20  # At most this many of a phase's gradient values are compared, evenly spaced.
# Atomic additions make even two ordinary passes differ. A replay may differ a few times as much, plus this share.
_NOISE_FACTOR, _TOLERANCE = 4, 0.01
_MOST_NOISE = 0.05  # If two ordinary passes differ by a larger share, something in them is random but not seeded.


class _Outputs(NamedTuple):
    """What a pass leaves behind. In a graph, these tensors have the fixed addresses that every replay writes."""

    gradients: list[Tensor | None]
    flat_gradients: Tensor  # Holds all of the above.
    reports: dict[str, Tensor]
    result: PhaseResult


class PhaseGraphs:
    """One graph for each phase, once `record` has succeeded. Until then, and after it has failed, passes are ordinary.

    All graphs share their memory. So a phase's gradients must be used before the next phase runs.
    """

    def __init__(self) -> None:
        self._recordings: dict[str, tuple[Any, _Outputs]] = {}
        self._inputs: Inputs = ()
        self._host_state: HostState | None = None
        self._recorder: Recorder | None = None
        self._has_given_up = self._has_lacked_memory = False

    @property
    def is_replaying(self) -> bool:
        return bool(self._recordings)

    @property
    def working_bytes(self) -> int:
        """The memory that a replay uses, beyond what PyTorch counts as allocated."""
        if not (self._recorder and self._recordings):
            return 0
        _, outputs = next(iter(self._recordings.values()))
        return self._recorder.needed_bytes - outputs.flat_gradients.untyped_storage().nbytes()

    @property
    def is_wanted(self) -> bool:
        """False once graphs have been given up."""
        return not self._has_given_up

    def needs_recording(self) -> bool:
        """Ask this before every step. It notices if Python code has changed the networks since the recording."""
        if self._host_state and self._host_state.has_changed():
            self._give_up("the networks or the loss were changed between two steps")
        return not (self._recordings or self._has_given_up)

    def record(
        self,
        phases: Sequence[Phase],
        inputs: Inputs,
        accumulate: Accumulate,
        players: Sequence[object],
        rehearsal: Callable[[], contextlib.AbstractContextManager[list[Tensor]]],
    ) -> None:
        """Record and check all phases, or else say once why not. `inputs` is any batch.

        `players` are the networks and whatever else `accumulate` reads its settings from. `rehearsal()` gives the
        tensors that a pass may update, and puts them and the random state back when it ends.
        """
        untouched = HostState(players)
        self._recorder = self._recorder or Recorder(inputs[0].device)
        try:
            if untouched.has_hooks():
                raise Unrecordable("a network has hooks, which a replay would not call")
            with self._recorder.on_own_stream():
                self._inputs = tuple(tensor.clone() for tensor in inputs)
                rehearsals = _Rehearsals(self._recorder, phases, self._inputs, accumulate, rehearsal)
                self._recordings = rehearsals.record_all(players)
            self._host_state = HostState(players)
            return
        except Unrecordable as error:
            reason = str(error)
        except RuntimeError as error:
            self._has_lacked_memory = is_out_of_memory(error)
            reason = "they do not fit in memory" if self._has_lacked_memory else f"of this error: {first_line(error)}"
        self._recorder.check_usable(reason)
        untouched.restore()
        self._give_up(reason)

    def run(self, phase: Phase, inputs: Inputs, accumulate: Accumulate) -> PhaseResult:
        """Replay the phase, or else call `accumulate(phase, inputs)`, which must always launch the same kernels."""
        if phase.name not in self._recordings:
            return accumulate(phase, inputs)
        graph, outputs = self._recordings[phase.name]
        for fixed, given in zip(self._inputs, inputs, strict=True):
            fixed.copy_(given)
        graph.replay()
        for parameter, gradient in zip(phase.parameters, outputs.gradients, strict=True):
            parameter.grad = gradient
        for name, values in outputs.reports.items():
            training_stats.report(name, values)
        return outputs.result

    def clear(self) -> None:
        """Free the graphs, so that they are recorded again. Call this when shapes or addresses have changed."""
        self._recordings, self._inputs, self._host_state = {}, (), None

    def retry_with_less(self) -> None:
        """Call this when passes have become smaller. Graphs that did not fit may fit now."""
        self.clear()
        if self._has_lacked_memory:
            self._has_given_up = self._has_lacked_memory = False

    def _give_up(self, reason: str) -> None:
        self.clear()
        self._has_given_up = True
        notify(
            f"Note: training goes on without CUDA graphs, because {reason.rstrip('.')}. The results are the same, but "
            "steps may be slower. --cuda-graphs=0 skips this attempt."
        )


class _Rehearsals:
    """Runs passes that leave the trainer's state unchanged: ordinary ones, recordings and replays."""

    def __init__(
        self,
        recorder: Recorder,
        phases: Sequence[Phase],
        inputs: Inputs,
        accumulate: Accumulate,
        rehearsal: Callable[[], contextlib.AbstractContextManager[list[Tensor]]],
    ) -> None:
        self._recorder, self._phases, self._inputs = recorder, phases, inputs
        self._accumulate, self._rehearsal = accumulate, rehearsal
        # All phases leave their gradients in one tensor. It is made when the first has freed its feature maps.
        self._gradients: Tensor | None = None
        self._most_gradients = max(sum(parameter.numel() for parameter in phase.parameters) for phase in phases)

    def record_all(self, players: Sequence[object]) -> dict[str, tuple[Any, _Outputs]]:
        """Record and check every phase. The ordinary passes come first, so that the graphs can reuse their memory."""
        first = [self._sample(phase) for phase in self._phases]  # Builds the kernels, and lets cuDNN choose.
        host_state, self._gradients = HostState(players), None
        with self._recorder.refusing_waits(), self._recorder.measuring_memory():
            second = [self._sample(phase) for phase in self._phases]
        if host_state.has_changed() or host_state.has_drawn():
            raise Unrecordable("a network keeps state or draws random numbers in Python, which a replay would not do")
        if not all(map(_is_repeatable, itertools.chain(*first), itertools.chain(*second))):
            raise Unrecordable("two ordinary steps from the same state differ, so a replay cannot be checked")

        recordings: dict[str, tuple[Any, _Outputs]] = {}
        self._gradients = None
        for phase, expected, repeated in zip(self._phases, first, second, strict=True):
            pool = next((graph.pool() for graph, _ in recordings.values()), None)
            with self._rehearsal(), self._recorder.recording(pool) as graph:
                outputs = self._run(phase)
            with self._rehearsal() as updated:
                graph.replay()
                got = _sample_of(outputs, updated)
            if not all(map(_agrees, got, expected, repeated)):
                raise Unrecordable(f"a replay of {phase.name} gave other values than an ordinary step")
            recordings[phase.name] = graph, outputs
        self._phases[0].parameters[0].new_empty(
            self._needed_for_updates()
        )  # If this does not fit, give up the graphs now.
        return recordings

    def _needed_for_updates(self) -> int:
        """How many numbers steps need outside the graphs: the gradients twice, and moments that Adam still lacks."""
        stateless = {phase.optimizer: phase.parameters for phase in self._phases if not phase.optimizer.state}
        return 2 * (self._most_gradients + sum(p.numel() for parameters in stateless.values() for p in parameters))

    def _sample(self, phase: Phase) -> list[Tensor]:
        with self._rehearsal() as updated:
            before = torch.get_rng_state()
            outputs = self._run(phase)
            if not (self._inputs[0].is_cpu or torch.equal(torch.get_rng_state(), before)):
                raise Unrecordable("a network draws random numbers on the CPU, which a replay would not do")
            return _sample_of(outputs, updated)

    def _run(self, phase: Phase) -> _Outputs:
        with phase.taking_gradients(), training_stats.withheld() as withheld:
            result = self._accumulate(phase, self._inputs)
            made = [parameter.grad for parameter in phase.parameters]
            in_memory_order = [grad.as_strided((grad.numel(),), (1,)) for grad in made if grad is not None]
            if self._gradients is None:
                self._gradients = phase.parameters[0].new_empty(self._most_gradients)
            flat = self._gradients[: sum(map(len, in_memory_order))]
            if in_memory_order:
                torch.cat(in_memory_order, out=flat)
        starts = itertools.accumulate(map(len, in_memory_order), initial=0)
        views = [None if grad is None else flat.as_strided(grad.shape, grad.stride(), next(starts)) for grad in made]
        names = dict.fromkeys(name for name, _ in withheld)
        reports = {name: torch.cat([values for other, values in withheld if other == name]) for name in names}
        return _Outputs(views, flat, reports, result)


def _sample_of(outputs: _Outputs, updated: list[Tensor]) -> list[Tensor]:
    """Three vectors: some of the gradients, the losses and scores, and `updated`."""
    flat = outputs.flat_gradients
    groups = [flat[:: len(flat) // _MOST_COMPARED + 1]], outputs.result, updated
    vectors = (torch.cat([flat.new_zeros(1), *(tensor.flatten() for tensor in group)]) for group in groups)
    return [vector.nan_to_num_(0, 0, 0) for vector in vectors]  # Half precision overflows now and then, in any pass.


def _is_repeatable(expected: Tensor, repeated: Tensor) -> bool:
    return bool((repeated - expected).norm() <= _MOST_NOISE * expected.norm())


def _agrees(got: Tensor, expected: Tensor, repeated: Tensor) -> bool:
    allowed = _NOISE_FACTOR * (repeated - expected).norm() + _TOLERANCE * expected.norm()
    return bool((got - expected).norm() <= allowed)
