"""When a trainer uses CUDA graphs, and what it has to do for them before each step."""

import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from dnnlib.errors import UserError
from dnnlib.notices import notify_once
from training._parts import tensors_in
from training.hardware.graphs import PhaseGraphs

if TYPE_CHECKING:
    from training.trainer import Trainer


def choose_graphs(trainer: "Trainer") -> PhaseGraphs | None:
    wanted = trainer.config.hardware.cuda_graphs
    if not (trainer.device.type == "cuda" and not torch.version.hip if wanted is None else wanted):
        return None
    if trainer._objective.supports_cuda_graphs:
        return PhaseGraphs()
    reason = "CUDA graphs cannot know when a loss of your own changes what it computes"
    remedy = "If it never does, set supports_cuda_graphs = True on the loss and on each term."
    if wanted:
        raise UserError(f"{reason}. Leave them off. {remedy}")
    notify_once(f"Note: {reason}, so training goes on without them. {remedy}")
    return None


def prepare_graphs(trainer: "Trainer", graphs: PhaseGraphs, real_img: Tensor, real_c: Tensor) -> None:
    """Record the graphs if there are none yet, or if the loss now computes something else."""
    objective, phases = trainer._objective, [phase for phase in trainer.phases if phase.is_active]
    if graphs.is_wanted and objective.prepare_replay(trainer.nimg, tuple(phase.name for phase in phases)):
        graphs.clear()
    if graphs.needs_recording():
        with trainer.undisturbed():
            inputs = real_img, real_c, *trainer.draw_inputs(len(real_img))
        owners = [*(player.network for player in trainer.players.values()), trainer.augment_pipe, *objective.owners]
        watched = [owner for owner in owners if hasattr(owner, "__dict__")]
        graphs.record(phases, inputs, trainer._run_micro_batches, watched, functools.partial(_rehearsal, trainer))


@contextlib.contextmanager
def _rehearsal(trainer: "Trainer") -> Iterator[list[Tensor]]:
    """Yield the tensors that a phase may update, and restore them and the random state after the block."""
    state = trainer.own_state()
    random, running = state.pop("random"), [tensor.detach() for tensor in tensors_in(state)]
    before = [tensor.clone() for tensor in running]
    try:
        yield [tensor for tensor in running if tensor.device.type == trainer.device.type]
    finally:
        for tensor, saved in zip(running, before, strict=True):
            tensor.copy_(saved)
        trainer.parts["random"].load_state_dict(random)
