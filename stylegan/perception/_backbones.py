"""Frozen pretrained backbones whose feature maps serve as a training signal. They take RGB images in [-1, 1]."""

import copy
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from stylegan.perception import detectors
from torch_utils.ops import conv2d_gradfix


def _prepared(images: Tensor, side: float, multiple: int) -> Tensor:
    """Standardise the images, and resize them to about `side` squared pixels, with sides divisible by `multiple`."""
    scale = side / math.sqrt(math.prod(images.shape[2:]))
    size = [multiple * max(round(length * scale / multiple), 1) for length in images.shape[2:]]
    x = detectors._standardised(127.5 * (images.contiguous(memory_format=torch.channels_last) + 1))
    if scale <= 0.5:  # Bilinear sampling alone would skip pixels.
        x = F.avg_pool2d(x, int(1 / scale))
    return x if list(x.shape[2:]) == size else F.interpolate(x, size, mode="bilinear")


class _Stem(torch.autograd.Function):
    """ResNet's 7x7 convolution of stride 2. On a CPU, PyTorch's own gradient for three channels is far slower."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        return F.conv2d(x, weight, bias, stride=2, padding=3)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        # Each of the four pixels in a 2x2 cell of the input gets its gradient from an ordinary 4x4 convolution.
        by_cell = F.pixel_unshuffle(F.pad(ctx.saved_tensors[0], (1, 0, 1, 0)), 2).transpose(0, 1).flip(2, 3)
        return F.pixel_shuffle(F.conv2d(grad, by_cell, padding=2)[:, :, 1:, 1:], 2), None, None


class _Block(nn.Module):
    """A residual block, with its normalisation folded into the convolutions."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.first, self.second = fuse_conv_bn_eval(block.conv1, block.bn1), fuse_conv_bn_eval(block.conv2, block.bn2)
        self.shortcut = fuse_conv_bn_eval(*block.downsample) if block.downsample else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (_convolve(self.second, _convolve(self.first, x).relu()) + self.shortcut(x)).relu()


def _convolve(layer: Any, x: Tensor) -> Tensor:
    """Apply `layer`, with our kernels if the feature map is large enough to repay their transform of the weights."""
    if layer.stride == (1, 1) and x.shape[2] * x.shape[3] >= layer.out_channels:
        return conv2d_gradfix.conv2d(x, layer.weight, layer.bias, padding=1)
    return layer(x)


class ResNet18Maps(nn.Module):
    """The feature maps of ResNet-18's first three stages. On a CPU, the fourth is not worth its time."""

    moment_weights = 0.2, 0.4, 1.0  # The weight of each feature map's statistics in the loss.
    _SIDES = 64, 256  # Images outside this range are resized. Below it, the last map would be too small.

    def __init__(self, network: Any) -> None:
        super().__init__()
        network = copy.deepcopy(network)
        self.stem: Any = fuse_conv_bn_eval(network.conv1, network.bn1)
        stages = network.layer1, network.layer2, network.layer3
        self.stages = nn.ModuleList(nn.Sequential(*map(_Block, stage)) for stage in stages)
        self.requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> list[Tensor]:
        smallest, largest = self._SIDES
        x = _prepared(images, min(max(math.sqrt(math.prod(images.shape[2:])), smallest), largest), multiple=2)
        x = F.max_pool2d(_Stem.apply(x, self.stem.weight, self.stem.bias), 3, stride=2, padding=1).relu()
        return [x := stage(x) for stage in self.stages]


class Dinov2Maps(nn.Module):
    """The patch tokens after every third block, each with the class token added, laid out as the patches are."""

    moment_weights = 0.2, 0.4, 0.5, 0.5  # Not tuned.
    _SIDES, _PATCH, _TAPS = (112, 224), 14, (3, 6, 9, 12)

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> list[Tensor]:
        smallest, largest = self._SIDES
        x = _prepared(images, min(max(2 * math.sqrt(math.prod(images.shape[2:])), smallest), largest), self._PATCH)
        states = self.network(pixel_values=x, output_hidden_states=True).hidden_states
        grid = [length // self._PATCH for length in x.shape[2:]]
        return [(states[tap][:, 1:] + states[tap][:, :1]).unflatten(1, grid).permute(0, 3, 1, 2) for tap in self._TAPS]


def load_backbone(name: str, device: torch.device) -> ResNet18Maps | Dinov2Maps:
    """Load the `resnet18` or `dinov2` backbone. Raise `Unavailable` if its weights cannot be obtained."""
    return (ResNet18Maps if name == "resnet18" else Dinov2Maps)(detectors.load(name, device).network)
