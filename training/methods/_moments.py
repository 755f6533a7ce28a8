"""Matching the mean and covariance of generated features to those of real ones.

It needs no training, so it guides the generator from the first step, and it notices missing colours and textures, which
a critic with batch normalisation cannot. The idea is that of dos Santos et al. 2019, "Learning Implicit Generative
Models by Matching Perceptual Features". Here the features are whitened, and whole covariances are matched.
"""

import torch
from torch import Tensor, nn

_REMEMBERED_IMAGES = 160  # A batch alone is too small to show a covariance.
_RIDGE = 0.01  # Times the mean variance. Directions in which real features hardly vary are not magnified beyond it.
_CLOSE_ENOUGH = 0.02  # The gradient keeps its length until the mismatch is about this small.


def moments_of(maps: Tensor) -> tuple[Tensor, Tensor]:
    """The mean [C] and the mean outer product [C, C] of NCHW maps, over all images and positions."""
    rows = _rows(maps)
    return rows.mean(0), rows.T @ rows / len(rows)


def _rows(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(0, 2)


class MomentMatch(nn.Module):
    """The loss for one feature map. It keeps the moments of the real features, and running ones of the generated."""

    center: Tensor
    scale: Tensor
    whitening: Tensor
    target: Tensor
    mean: Tensor
    products: Tensor
    weight: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        vector, matrix = torch.zeros(channels), torch.eye(channels)
        real = {"center": vector, "scale": vector + 1, "whitening": matrix, "target": matrix}
        running = {"mean": vector, "products": matrix, "weight": torch.zeros(())}
        for name, value in (real | running).items():
            self.register_buffer(name, value.clone())

    def set_target(self, mean: Tensor, products: Tensor) -> None:
        """Set the moments of the real features, which the generated ones are to match."""
        mean, products = mean.cpu().double(), products.cpu().double()
        covariance = products - torch.outer(mean, mean)
        variances, axes = torch.linalg.eigh(covariance)
        variances = variances.clamp(min=0)
        padded = variances + _RIDGE * variances.mean() + 1e-6
        self.center.copy_(mean)
        self.scale.copy_(1 / (covariance.diag().clamp(min=0).sqrt() + 0.1 * padded.mean().sqrt()))
        self.whitening.copy_(axes * padded.rsqrt())
        self.target.copy_(torch.diag(variances / padded))

    def standardized(self, maps: Tensor) -> Tensor:
        """Standardise each channel by the mean and deviation that it has in real images."""
        return (maps - self.center[:, None, None]) * self.scale[:, None, None]

    def forward(self, maps: Tensor) -> Tensor:
        """The size of the mismatch, with a gradient that reduces it. `maps` also join the running moments."""
        white = (_rows(maps) - self.center) @ self.whitening
        with torch.no_grad():
            self._remember(white, share=min(len(maps) / _REMEMBERED_IMAGES, 1))
            excess = self.products - self.mean[:, None] * self.mean - self.target
            # The slope of |mean|^2 / 2 + |excess|^2 / 8. Near the target, that is half the Frechet distance.
            slopes = torch.addmm(self.mean, white - self.mean, excess, alpha=0.5)
            mismatch = slopes.square().mean().sqrt()
        pull = (white * slopes).mean() / (mismatch + _CLOSE_ENOUGH)
        return mismatch + (pull - pull.detach())

    def _remember(self, white: Tensor, share: float) -> None:
        weight = self.weight + share * (1 - self.weight)  # The bias correction of the running averages.
        mean, products = white.mean(0), white.T @ white / len(white)
        is_finite = products.isfinite().all()
        for running, new in ((self.mean, mean), (self.products, products)):
            running.copy_(torch.where(is_finite, running.lerp(new, share / weight), running))
        self.weight.copy_(torch.where(is_finite, weight, self.weight))
