"""Runs of modulated layers in which each applies the next one's styles as it stores its result.

That spares two passes over the features for each layer, and two of the three tensors that it would keep for the
backward pass. No layer's true output exists here, so the networks run layers one by one if they have hooks.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stylegan.networks._operands import as_weight, in_range, padded_width, widened, widened_weight
from stylegan.networks.modulation import Geometry
from stylegan.networks.precision import as_features, compute_dtype
from torch_utils import kernels
from torch_utils._hooks import only_calls_forward
from torch_utils.ops import _fused, conv2d_gradfix
from torch_utils.ops.conv2d_resample import conv2d_resample
from torch_utils.ops.modulate import Finish, modulate

_PIXELS_PER_PRODUCT = 1024  # Not tuned.


def can_chain(layers: Sequence[nn.Module], forward: Callable[..., Tensor], x: Tensor, w: Tensor) -> bool:
    """Whether the layers may run as a chain, and nothing faster serves them."""
    return are_unobserved(layers, forward) and is_worthwhile(layers[0], x, w)


def are_unobserved(layers: Sequence[nn.Module], forward: Callable[..., Any]) -> bool:
    """Whether the layers run our own `forward`, and no hook or tracer would notice if they were not called."""
    return _fused.is_wanted() and all(  # In this order, so that a compiler need not trace the rest.
        getattr(layer.forward, "__func__", None) is forward and only_calls_forward(layer) for layer in layers
    )


def is_worthwhile(layer: Any, x: Tensor, w: Tensor) -> bool:
    """Whether a chain is faster. It is not on a CPU without gradients, where the convolution does all the modulation.

    Under autocast, or with half-precision weights, only the plain layers keep every sum within range.
    """
    if not _fused.is_wanted() or torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
        return False
    has_kernels = kernels.is_differentiated(x, w, layer.weight) if x.is_cpu else x.is_cuda or x.is_meta
    return has_kernels and layer.weight.itemsize >= 4


class Convolution(NamedTuple):
    """The arguments of `modulated` for one layer of StyleGAN2."""

    weight: Tensor
    styles: Tensor
    gains: Tensor
    geometry: Geometry
    finish: Finish


def convolve_twice(x: Tensor, first: Convolution, second: Convolution) -> Tensor:
    """`modulated(modulated(x, *first), *second)`"""
    first, second = (Convolution(*in_range(*each[:3], x.dtype), *each[3:]) for each in (first, second))
    x = modulate(x, first.styles)
    for (weight, _, gains, geometry, finish), next_styles in ((first, second.styles), (second, None)):
        x = conv2d_resample(x, as_weight(weight, x), *geometry[:4], flip_weight=geometry.flip_weight)
        x = _fused.finish_layer(x, gains, finish, next_styles)
    return x


def to_colours(x: Tensor, weight: Tensor, styles: Tensor) -> Tensor:
    """The 1x1 convolution of the channels-last `x * styles`. The styles go on the weight, which has few outputs.

    Each image is cut into several products. Otherwise the weight's gradient would be a few very long sums, and would
    leave most of a GPU idle.
    """
    (count, channels, height, width), colours = x.shape, weight.shape[0]
    parts = math.gcd(height * width, max(height * width // _PIXELS_PER_PRODUCT, 1))
    matrices = styles[:, None, :, None] * widened(weight.flatten(1).T, padded_width(colours, x), 0)
    matrices = matrices.expand(-1, parts, -1, -1).to(x.dtype).flatten(0, 1)
    pixels = torch.bmm(x.permute(0, 2, 3, 1).reshape(count * parts, -1, channels), matrices)
    return pixels.view(count, height, width, -1).permute(0, 3, 1, 2)[:, :colours]


def run_alias_free(
    layers: Sequence[Any], x: Tensor, ws: Sequence[Tensor], force_fp32: bool, update_emas: bool
) -> Tensor:
    """StyleGAN3's layers, of which the last makes the image. On a GPU, they compute with padded widths."""
    dtypes = [compute_dtype(layer.weight, layer.use_fp16 and not force_fp32) for layer in layers]

    def operands(index: int, inputs: int) -> tuple[Tensor, Tensor, Tensor]:
        weight, styles, gains = layers[index]._modulation(ws[index])
        weight, styles, gains = in_range(weight, styles, gains, dtypes[index])
        outputs = padded_width(weight.shape[0], x)
        return widened_weight(weight, outputs, inputs), widened(styles, inputs, 1), widened(gains, outputs, 1)

    weight, styles, gains = operands(0, x.shape[1])
    if update_emas:
        layers[0]._track_magnitude(x.detach())
    x = modulate(as_features(x, dtypes[0]), styles)
    for index, layer in enumerate(layers):
        x = as_features(x, dtypes[index])
        x = conv2d_gradfix.conv2d(x, as_weight(weight, x), padding=layer.conv_kernel - 1)
        # The input's gain is one number, so it can follow the convolution. It is known only once the input is.
        factors = gains * layer.magnitude_ema.rsqrt()
        if layer.is_torgb:
            break
        weight, styles, gains = operands(index + 1, x.shape[1])
        bias = widened(layer.bias, x.shape[1], 0)
        resampling = (layer.up_filter, layer.down_filter), layer.up_factor, layer.down_factor, layer.padding
        x = _fused.filter_layer(x, factors, bias, *resampling, math.sqrt(2), layer.conv_clamp, styles)
        if update_emas:
            norms = _fused.true_norms(x.detach(), styles.detach())
            layers[index + 1]._track_power(norms.square().sum() / x[:, : layer.out_channels].numel())
    colours = layer.out_channels
    return _fused.finish_layer(
        x[:, :colours], factors[:, :colours], Finish(bias=layer.bias, clamp=layer.conv_clamp), None
    )
