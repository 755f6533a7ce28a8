"""Dense and convolutional layers with equalised learning rate (Karras et al. 2018, section 4.1).

Weights are stored with unit variance and scaled on every use, so that Adam moves all of them at the same pace.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan.networks import sources
from stylegan.networks._operands import as_weight
from torch_utils.kernels.layout import in_type
from torch_utils.ops.bias_act import activation_funcs, bias_act
from torch_utils.ops.conv2d_resample import conv2d_resample
from torch_utils.ops.upfirdn2d import setup_filter
from torch_utils.persistence import Persistent

BINOMIAL = (1, 3, 3, 1)
"""StyleGAN2's resampling filter."""

_SMALL = 1024  # Up to this many inputs, the number of operators in a dense layer matters more than their sizes.


def gaussian(*shape: int, std: float = 1) -> Tensor:
    """Normal draws. On the meta device, where loading builds networks, drawing would import the whole compiler."""
    values = torch.empty(shape)
    return values if values.is_meta else values.normal_().mul_(std)


def normalize_2nd_moment(x: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """`x` divided by its root mean square along `dim`."""
    return x * torch.rsqrt(torch.mean(x * x, dim, keepdim=True) + eps)


def default_gain(activation: str) -> float:
    if activation not in activation_funcs:
        raise ValueError(f"unknown activation {activation!r}; choose from {', '.join(activation_funcs)}")
    return float(activation_funcs[activation]["def_gain"])


def activate(
    x: Tensor, bias: Tensor | None, activation: str, act_gain: float, clamp: float | None, gain: float
) -> Tensor:
    """Bias, activation and clamp, all followed by `gain`."""
    return bias_act(x, bias, act=activation, gain=act_gain * gain, clamp=None if clamp is None else clamp * gain)


class FullyConnectedLayer(Persistent, nn.Module, source=sources.STYLEGAN2):
    """`activation(x @ weight.T + bias)`, learning `lr_multiplier` times as fast as the rest of the network."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        activation: str = "linear",
        lr_multiplier: float = 1,
        bias_init: float | Sequence[float] = 0,
        *,
        weight_init: float = 1,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features, self.activation = in_features, out_features, activation
        self.weight_gain = lr_multiplier / math.sqrt(in_features)
        self.bias_gain = lr_multiplier
        self.weight = nn.Parameter(gaussian(out_features, in_features, std=weight_init / lr_multiplier))
        start = torch.tensor(bias_init, dtype=self.weight.dtype).expand(out_features)
        # `contiguous` would leave a lone element its stride of 0, which fused Adam refuses on some releases.
        self.bias = nn.Parameter(start.clone(memory_format=torch.contiguous_format)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = in_type(self.weight, x.dtype), None if self.bias is None else in_type(self.bias, x.dtype)
        if bias is not None and x.ndim == 2 and self.activation in ("linear", "lrelu") and self.in_features <= _SMALL:
            # A positive gain commutes with the leaky ReLU, so one product can carry all three gains.
            gain = default_gain(self.activation)
            y = torch.addmm(bias, x, weight.T, beta=gain * self.bias_gain, alpha=gain * self.weight_gain)
            return y if self.activation == "linear" else F.leaky_relu(y, 0.2)
        # The gain goes on the input, which is far smaller than the weight.
        y = F.linear(
            x * self.weight_gain, weight, bias if bias is None or self.bias_gain == 1 else bias * self.bias_gain
        )
        return y if self.activation == "linear" else bias_act(y, act=self.activation)

    def extra_repr(self) -> str:
        return f"{self.in_features} -> {self.out_features}, {self.activation}"


class Conv2dLayer(Persistent, nn.Module, source=sources.STYLEGAN2):
    """Resampling, convolution, bias and activation. Without `trainable`, the weight and the bias are buffers."""

    resample_filter: Tensor
    weight: Tensor
    bias: Tensor | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        bias: bool = True,
        activation: str = "linear",
        up: int = 1,
        down: int = 1,
        resample_filter: Sequence[float] = BINOMIAL,
        conv_clamp: float | None = None,
        channels_last: bool = False,
        trainable: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.up, self.down = in_channels, out_channels, up, down
        self.activation, self.act_gain, self.conv_clamp = activation, default_gain(activation), conv_clamp
        self.padding = kernel_size // 2
        self.weight_gain = 1 / math.sqrt(in_channels * kernel_size**2)
        self.register_buffer("resample_filter", setup_filter(resample_filter))
        weight = gaussian(out_channels, in_channels, kernel_size, kernel_size)
        for name, tensor in (("weight", weight), ("bias", torch.zeros(out_channels) if bias else None)):
            if tensor is None:
                setattr(self, name, None)
            elif trainable:
                self.register_parameter(name, nn.Parameter(tensor))
            else:
                self.register_buffer(name, tensor)

    def forward(self, x: Tensor, gain: float = 1) -> Tensor:
        # With nothing after the convolution, the gain goes on the weight and saves a pass over the output.
        bare = self.bias is None and self.activation == "linear" and self.conv_clamp is None
        weight = as_weight(self.weight * (self.weight_gain * (self.act_gain * gain if bare else 1)), x)
        x = conv2d_resample(x, weight, self.resample_filter, self.up, self.down, self.padding, flip_weight=self.up == 1)
        return x if bare else activate(x, self.bias, self.activation, self.act_gain, self.conv_clamp, gain)

    def extra_repr(self) -> str:
        return f"{self.in_channels} -> {self.out_channels}, {self.activation}, up={self.up}, down={self.down}"
