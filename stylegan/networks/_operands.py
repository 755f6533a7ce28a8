"""A convolution's weight, styles and gains, in the range, type, layout and width in which a device takes them best."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_utils import _optimisations
from torch_utils.kernels.layout import in_type, is_channels_last

_TENSOR_CORE_WIDTH = 8  # cuDNN and cuBLAS copy, or avoid tensor cores, unless the channels are a multiple of this.


def in_range(weight: Tensor, styles: Tensor, gains: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """For float16, moves all magnitude into the gains, so that sums can neither overflow nor underflow."""
    if dtype != torch.float16 or weight.dtype == dtype:
        return weight, styles, gains
    weight_norm = torch.linalg.vector_norm(weight.detach(), dim=(1, 2, 3), keepdim=True).clamp(min=1e-8)
    style_peak = torch.linalg.vector_norm(styles.detach(), math.inf, dim=1, keepdim=True).clamp(min=1e-8)
    return weight / weight_norm, styles / style_peak, gains * (weight_norm.view(-1) * style_peak)


def as_weight(weight: Tensor, x: Tensor) -> Tensor:
    """In the type of `x` and, on a GPU, in its layout. cuDNN would otherwise rearrange it again for each gradient."""
    if x.is_cpu or not is_channels_last(x):
        return in_type(weight, x.dtype)
    return weight.to(x.dtype, memory_format=torch.channels_last)


def padded_width(channels: int, x: Tensor) -> int:
    """How many channels to compute with on the device of `x`."""
    return channels + -channels % _TENSOR_CORE_WIDTH if _optimisations.padded_widths and not x.is_cpu else channels


def widened(vectors: Tensor, width: int, value: float) -> Tensor:
    """Pads the last axis with `value` up to this width."""
    return vectors if vectors.shape[-1] == width else F.pad(vectors, (0, width - vectors.shape[-1]), value=value)


def widened_weight(weight: Tensor, outputs: int, inputs: int) -> Tensor:
    """Pads the weight with zeros, so that the added channels have no effect."""
    if weight.shape[:2] == (outputs, inputs):
        return weight
    return F.pad(weight, (0, 0, 0, 0, 0, inputs - weight.shape[1], 0, outputs - weight.shape[0]))
