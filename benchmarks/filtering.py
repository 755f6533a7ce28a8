"""`filtered_lrelu` against its textbook form, over the layers of StyleGAN3-T."""

import functools
import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.measure import Figure, best_time
from benchmarks.workloads import generator
from stylegan.networks.stylegan3 import SynthesisLayer
from torch_utils.ops.filtered_lrelu import filtered_lrelu
from torch_utils.ops.modulate import modulate

_SLOPE = 0.2


def textbook(x: Tensor, layer: SynthesisLayer) -> Tensor:
    """Insert zeros, filter at the full rate, activate, filter again, and drop what is not needed."""
    up, down = layer.up_factor, layer.down_factor
    stuffed = x.new_zeros(*x.shape[:2], x.shape[2] * up, x.shape[3] * up)
    stuffed[:, :, ::up, ::up] = x + layer.bias[:, None, None]
    x = _filter(F.pad(stuffed, layer.padding), layer.get_buffer("up_filter") * up)
    x = (F.leaky_relu(x, _SLOPE) * math.sqrt(2)).clamp(-256, 256)
    return _filter(x, layer.get_buffer("down_filter"))[:, :, ::down, ::down].contiguous()


def _filter(x: Tensor, taps: Tensor) -> Tensor:
    weight = taps.flip(0).expand(x.shape[1], 1, -1)
    return F.conv2d(F.conv2d(x, weight[:, :, None, :], groups=x.shape[1]), weight[:, :, :, None], groups=x.shape[1])


def ours(x: Tensor, layer: SynthesisLayer, impl: str) -> Tensor:
    filters, factors = (layer.up_filter, layer.down_filter), (layer.up_factor, layer.down_factor)
    return filtered_lrelu(x, *filters, layer.bias, *factors, layer.padding, clamp=256, impl=impl)


def figures() -> Iterator[Figure]:
    """Each form gets its features as its generator makes them: ours are channels-last, and come from a kernel."""
    synthesis = generator("stylegan3-t").synthesis
    seconds = dict.fromkeys(("textbook", "cuda", "ref"), 0.0)
    for name in synthesis.layer_names[:-1]:
        layer = getattr(synthesis, name)
        x = torch.randn(1, layer.out_channels, *(layer.in_size + 2))
        features = modulate(x.contiguous(memory_format=torch.channels_last), torch.ones(x.shape[:2]))
        seconds["textbook"] += best_time(functools.partial(textbook, x, layer), 1)
        for impl, repeats in (("cuda", 6), ("ref", 2)):
            seconds[impl] += best_time(functools.partial(ours, features, layer, impl), repeats)
    for impl, label, target in (("cuda", "Native", 100), ("ref", "Portable", 2)):
        speed = seconds["textbook"] / seconds[impl]
        yield Figure(f"{label} `filtered_lrelu`, against the textbook form", speed, "{:.3g}x", at_least=target)
