"""The controller of adaptive discriminator augmentation (Karras et al. 2020, section 3)."""

import contextlib

import torch
from torch import Tensor, nn

from torch_utils import distributed, training_stats


class AdaController(nn.Module):
    """Raises the augmentation's strength while D is too sure of the reals, and lowers it otherwise.

    The evidence is the mean sign of D's scores. It never leaves the device.
    """

    evidence: Tensor

    def __init__(self, target: float, step: float) -> None:
        super().__init__()
        self.target, self.step = target, step
        self.register_buffer("evidence", torch.zeros(2))  # The signs' sum and their count.

    def listening(self) -> contextlib.AbstractContextManager[None]:
        """Inside the block, scores that the loss reports count as evidence."""
        return training_stats.watch("Loss/signs/real", self._observe)

    def adjust(self, p: Tensor) -> None:
        """Move `p` one step, by the evidence of all ranks since the last call."""
        total, count = distributed.sum_(self.evidence, "ADA's evidence")
        p.add_(torch.sign(total - self.target * count), alpha=self.step).clamp_(0, 1)
        self.evidence.zero_()

    def _observe(self, signs: Tensor) -> None:
        self.evidence[0] += signs.nansum()
        self.evidence[1] += len(signs)
