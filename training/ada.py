"""The controller of adaptive discriminator augmentation (Karras et al. 2020, section 3)."""

import contextlib
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from torch_utils import distributed, training_stats
from training.losses._adapter import REAL_SIGNS


class AdaController(nn.Module):
    """Raises the augmentation probability while the discriminator overfits, and lowers it otherwise.

    Overfitting is measured by the mean sign of D's scores on real images, which is accumulated on the device.
    """

    evidence: Tensor

    def __init__(self, target: float, step: float) -> None:
        super().__init__()
        self.target, self.step = target, step
        self.register_buffer("evidence", torch.zeros(2))  # The sum of the signs, and their count.

    def observe(self, real_scores: Tensor) -> None:
        """Add a vector of D's scores on real images to the measurement."""
        self.evidence[0] += real_scores.sign().nansum()
        self.evidence[1] += len(real_scores)

    def listening(self) -> contextlib.AbstractContextManager[None]:
        """For a loop of your own with a loss in the reference's style: observe the signs that it reports."""
        return training_stats.watch(REAL_SIGNS, self.observe)

    def adjust(self, p: Tensor) -> None:
        """Move `p` one step, by what all ranks have observed since the last call."""
        total, count = distributed.sum_(self.evidence, "ADA's evidence")
        p.add_(torch.sign(total - self.target * count), alpha=self.step).clamp_(0, 1)
        self.evidence.zero_()

    def for_other_ranks(self, states: Sequence[Mapping[str, Tensor]], rank: int) -> dict[str, Tensor]:
        """When a run is resumed with another number of ranks, rank 0 takes over all observations."""
        return {"evidence": torch.stack([state["evidence"] for state in states]).sum(0) * (rank == 0)}
