"""Convolution whose input channels are scaled per sample (StyleGAN2, section 2.2)."""

from collections.abc import Callable

import torch
from torch import Tensor

from torch_utils.ops import conv2d_gradfix


def channel_energy(weight: Tensor) -> Tensor:
    """The squared weights [O, I, k, k], summed over each kernel: [O, I]."""
    return (weight * weight).sum((2, 3))


def demodulation(energy: Tensor, styles: Tensor) -> Tensor:
    """Per-sample gains [N, O] that restore unit variance (Eq. 3)."""
    return torch.rsqrt((styles * styles) @ energy.T + 1e-8)


def modulated(
    convolve: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    weight: Tensor,
    styles: Tensor,
    gains: Tensor | None = None,
    noise: Tensor | None = None,
) -> Tensor:
    """`convolve(x * styles, weight) * gains + noise`, for styles [N, I] and gains [N, O].

    The whole batch shares one convolution. A lone sample's factors go on the weight when that is the smaller tensor.
    """
    if noise is not None:
        noise = noise.to(x.dtype)
    # Path length runs backward under `no_weight_gradients`, which would cut off styles that sat in the weight.
    may_fold = not (conv2d_gradfix.enabled and styles.requires_grad)
    if may_fold and x.shape[0] == 1 and weight.numel() < x.numel():
        factors = styles if gains is None else gains.T * styles
        x, gains = convolve(x, (weight * factors[:, :, None, None]).to(x.dtype)), None
    else:
        if gains is not None and x.itemsize < weight.itemsize:
            # Move all magnitude into the gains, so that half-precision sums can neither overflow nor fade.
            weight_norm = torch.linalg.vector_norm(weight.detach(), dim=(1, 2, 3)).clamp(min=1e-8)
            style_peak = styles.detach().abs().amax(1, keepdim=True).clamp(min=1e-8)
            weight, styles = weight / weight_norm[:, None, None, None], styles / style_peak
            gains = gains * weight_norm * style_peak
        x = convolve(x * styles.to(x.dtype)[:, :, None, None], weight.to(x.dtype))
    if gains is not None:
        x = x * gains.to(x.dtype)[:, :, None, None]
    return x if noise is None else x.add_(noise)
