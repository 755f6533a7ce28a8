"""`--phase-in-labels`: learning the set as a whole before learning its classes.

On small sets, labels make each class collapse (Shahbazi et al. 2022, "Collapse by Conditioning"). That paper fades the
labels in inside both networks. Here the real images carry random labels at first, and their own ever more often, so
any network and any loss will do, and every snapshot is a standard one.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from torch_utils.training_stats import report0

if TYPE_CHECKING:
    from training.trainer import Trainer

_FROM, _UNTIL = 0.25, 0.5  # Shares of the run.


def phased_in(trainer: "Trainer", labels: Tensor) -> Tensor:
    true_share = min(max((trainer.clock.furthest - _FROM) / (_UNTIL - _FROM), 0), 1)
    if report0("Progress/true_labels", true_share) == 1:
        return labels
    _, others = trainer.draw_inputs(len(labels))
    return torch.where(torch.rand(len(labels), 1, device=labels.device) < true_share, labels, others)
