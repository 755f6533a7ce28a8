"""Distilling a generator into one of another resolution, for the cases in which copying weights is not enough.

A StyleGAN2 with skip connections can grow without this. When it shrinks, the remaining toRGB layers must learn what the
removed blocks added to the image. In StyleGAN3, every layer's frequency band changes with the resolution.
"""

import copy
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from tqdm import trange

from stylegan._protocol import Generator
from stylegan._shapes import image_shape, image_size, map_size
from stylegan.adaptation import adapt, compare
from stylegan.adaptation.channels import conversion, output_layers
from stylegan.networks import stylegan2, stylegan3
from stylegan.networks.arguments import arguments_of, is_standard

_STEPS = 200
# Learning rates. When all layers are trained, 0.02 makes the images worse.
_OUTPUTS_RATE, _ALL_LAYERS_RATE = 0.05, 0.004
_CPU_FLOP = 6e12  # About a minute on two cores. A larger network gets fewer steps there.


def is_needed(source: Any, target: Any) -> bool:
    if not (is_standard(source) and is_standard(target)) or source.img_resolution == target.img_resolution:
        return False
    grows = target.img_resolution > source.img_resolution
    return isinstance(target, stylegan3.Generator) or not (grows and target.synthesis.b4.architecture == "skip")


def imitate(source: Any, target: Any) -> None:
    """Train `target` to reproduce the images of `source`, which must be on the same device.

    The result is deterministic, and the global random state is left alone.
    """
    if tuple(source.init_res) != tuple(target.init_res):
        source = _with_base_of(target, source)
    device, parameters = target.mapping.w_avg.device, _free_parameters(source, target)
    matrix, offset = (tensor.to(device) for tensor in conversion(source.img_channels, target.img_channels))
    pixels = max(math.prod(image_size(G)) for G in (source, target))
    batch = 4 if pixels <= 256**2 else 1  # Small enough for any device that can train the network.
    affordable = _CPU_FLOP / (batch * (_flop(source) + 3 * _flop(target))) if device.type == "cpu" else _STEPS
    steps, random = max(min(_STEPS, int(affordable)), 1), torch.Generator().manual_seed(0)
    rate = _ALL_LAYERS_RATE if isinstance(target, stylegan3.Generator) else _OUTPUTS_RATE
    optimizer = torch.optim.Adam([parameter.requires_grad_(True) for parameter in parameters], betas=(0.9, 0.99))
    for step in trange(steps, desc="Adapting to the new resolution", leave=False, disable=None):
        optimizer.param_groups[0]["lr"] = rate * min((step + 1) / 10, 1 - step / steps)
        z = torch.randn(batch, target.z_dim, generator=random).to(device)
        c = torch.eye(max(target.c_dim, 1))[torch.randint(max(target.c_dim, 1), (batch,), generator=random)]
        with torch.no_grad():
            w = target.mapping(z, c.to(device))[:, :1]
            wanted = source.synthesis(w.repeat(1, source.num_ws, 1), noise_mode="const", force_fp32=True)
            wanted = F.conv2d(wanted, matrix[:, :, None, None], offset)
            wanted = F.interpolate(wanted, image_shape(target)[1:], mode="bilinear", antialias=True)
        with torch.enable_grad():
            drawn = target.synthesis(w.repeat(1, target.num_ws, 1), noise_mode="const", force_fp32=True)
            F.mse_loss(drawn, wanted).backward()
        optimizer.step()
        optimizer.zero_grad()
    target.requires_grad_(False)


def _with_base_of(target: Any, source: Any) -> Any:
    """Return a copy of `source` that generates images with the aspect ratio of `target`."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        twin = type(source)(**arguments_of(source) | {"init_res": target.init_res})
    adapt(copy.deepcopy(source).cpu(), twin)
    return twin.requires_grad_(False).eval().to(source.mapping.w_avg.device)


def _free_parameters(source: Any, target: Any) -> list[nn.Parameter]:
    """Return the parameters to train. They are as few as possible, to preserve the features for fine-tuning."""
    if isinstance(target, stylegan3.Generator):
        return [parameter for name, parameter in target.synthesis.named_parameters() if not name.startswith("input.")]
    outputs = {parameter for layer in output_layers(target).values() for parameter in layer.parameters()}
    new = set(compare(source, target).new)
    return [parameter for name, parameter in target.named_parameters() if parameter in outputs or name in new]


def _flop(G: Generator) -> int:
    """Count the floating-point operations of the convolutions for one image."""
    total = 0
    for layer in G.synthesis.modules():
        if isinstance(layer, stylegan2.SynthesisLayer):
            total += 2 * layer.weight.numel() * math.prod(map_size(layer.resolution, layer.init_res))
        elif isinstance(layer, stylegan3.SynthesisLayer):
            total += 2 * layer.weight.numel() * int(layer.in_size.prod())
    return total
