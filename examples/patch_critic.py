"""A second discriminator, which judges small patches while the main one judges whole images.

    stylegan train --config=examples/patch_critic.toml

It has its own optimiser. The trainer averages its gradients over all processes, and keeps it in the checkpoints.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from training.losses import Batch, LossPhase, LossTerm
from training.trainer import Trainer


class PatchCritic(LossTerm):
    supports_cuda_graphs = True  # Every step performs the same operations.

    def __init__(self, width: int = 16) -> None:
        self.width = width

    def setup(self, trainer: Trainer) -> None:
        network = nn.Sequential(
            nn.Conv2d(trainer.image_shape.channels, self.width, 3, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(self.width, self.width, 4, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(self.width, 1, 1),
        )
        self.critic = trainer.add_player("patches", network, lr=0.0005)

    def compute(self, phase: LossPhase, batch: Batch) -> Tensor | None:
        if phase.player == "G" and phase.main:
            return F.softplus(-self.critic(batch.fakes)).mean()
        if phase.player == "patches":
            return F.softplus(self.critic(batch.fakes)).mean() + F.softplus(-self.critic(batch.real_img)).mean()
        return None
