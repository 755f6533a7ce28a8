"""A discriminator of your own: one network for each of several scales, with batch and spectral normalisation.

    stylegan train --config=examples/multiscale.toml --gpus=2

Both normalisations change their buffers in every forward pass. `DistributedDataParallel` then fails with "modified by
an inplace operation"; this project only averages gradients, so nothing special is needed.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm


class Discriminator(nn.Module):
    """Training passes the first three arguments. The others come from `d_args`."""

    def __init__(self, c_dim: int, img_resolution: int, img_channels: int, scales: int = 3, width: int = 32) -> None:
        super().__init__()
        sides = [img_resolution >> scale for scale in range(scales) if img_resolution >> scale >= 8]
        self.critics = nn.ModuleList(_critic(side, img_channels, width, 1 + c_dim) for side in sides)

    def forward(self, img: Tensor, c: Tensor) -> Tensor:
        """Logits [N, 1]: an unconditional score plus the score for the class, both averaged over the scales."""
        scores = torch.stack([critic(F.avg_pool2d(img, 2**scale)) for scale, critic in enumerate(self.critics)]).mean(0)
        return scores[:, :1] + (scores[:, 1:] * c).sum(1, keepdim=True)


def _critic(side: int, channels: int, width: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = [spectral_norm(nn.Conv2d(channels, width, 3, padding=1)), nn.LeakyReLU(0.2)]
    for _ in range(side.bit_length() - 3):  # Down to 4 px.
        wider = min(2 * width, 256)
        layers += [
            spectral_norm(nn.Conv2d(width, wider, 4, 2, 1, bias=False)),
            nn.BatchNorm2d(wider),
            nn.LeakyReLU(0.2),
        ]
        width = wider
    return nn.Sequential(*layers, nn.Flatten(), spectral_norm(nn.Linear(16 * width, outputs)))
