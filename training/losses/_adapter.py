"""Running a loss in the reference's style, which makes its own backward passes and returns nothing."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from torch_utils import training_stats
from training.losses._interface import Batch, Loss, LossPhase, LossResult

REAL_SIGNS = "Loss/signs/real"


def is_in_reference_style(loss: Any) -> bool:
    """Whether it has an `accumulate_gradients` of its own, from its class or put on the object."""
    method = getattr(loss, "accumulate_gradients", None)
    return method is not None and getattr(method, "__func__", None) is not _DEFAULT


def accumulate(loss: Any, phase: LossPhase, batch: Batch, gain: float) -> LossResult:
    """Run one phase of the loss, and build its result from the statistics that it reports."""
    values: list[Tensor] = [batch.real_img.new_zeros(1)]
    signs: list[Tensor] = []
    watched = {f"Loss/{phase.player}/loss": values, f"Loss/{phase.player}/reg": values, REAL_SIGNS: signs}
    with contextlib.ExitStack() as watching:
        for name, reports in watched.items():
            watching.enter_context(training_stats.watch(name, reports.append))
        inputs = {name: getattr(batch, name) for name in ("real_img", "real_c", "gen_z", "gen_c", "cur_nimg")}
        loss.accumulate_gradients(phase=phase.name, gain=gain, **inputs)
    return LossResult(torch.cat(values), torch.cat(signs) if signs else None)


_DEFAULT = Loss.accumulate_gradients
