"""Small discriminators on feature maps, after Sauer et al. 2021, "Projected GANs Converge Faster"."""

import math
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

_WIDTH, _LAST_SIDE, _LABEL_WIDTH = 64, 4, 16


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return spectral_norm(nn.Conv2d(inputs, outputs, size, stride, size // 2))


def _block(inputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    normalization = nn.BatchNorm2d(_WIDTH, track_running_stats=False)
    return [_convolution(inputs, _WIDTH, size, stride), normalization, nn.LeakyReLU(0.2)]


class Head(nn.Module):
    """From maps of `shape` (channels, height, width) to a logit for each of about 4x4 regions.

    It normalises by the batch, so real and generated images must go through it separately.
    """

    def __init__(self, shape: Sequence[int], c_dim: int) -> None:
        super().__init__()
        channels, height, width = shape
        halvings = max(round(math.log2(math.sqrt(height * width) / _LAST_SIDE)), 0)
        layers = _block(channels, 1) if channels != _WIDTH else []
        for stride in [2] * halvings or [1]:
            layers += _block(_WIDTH, 3, stride)
        self.layers = nn.Sequential(*layers, _convolution(_WIDTH, 1 + _LABEL_WIDTH if c_dim else 1, 3))
        self.embed = nn.Linear(c_dim, _LABEL_WIDTH, bias=False) if c_dim else None
        if self.embed:
            nn.init.normal_(self.embed.weight, std=_LABEL_WIDTH**-0.5)

    def forward(self, maps: Tensor, c: Tensor) -> Tensor:
        """[N, regions]. With labels, a projection on their embedding is added to a logit that all classes share."""
        outputs = self.layers(maps).flatten(2)
        if self.embed is None:
            return outputs[:, 0]
        return outputs[:, 0] + (outputs[:, 1:] * self.embed(c)[:, :, None]).sum(1)
