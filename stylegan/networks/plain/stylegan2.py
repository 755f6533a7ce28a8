"""The StyleGAN2 generator (Karras et al. 2020, "Analyzing and Improving the Image Quality of StyleGAN").

Arguments that only choose an order of evaluation or a memory layout, such as `fused_modconv`, have no effect.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from stylegan.networks.plain._editions import generator_keywords
from stylegan.networks.plain.layers import (
    FullyConnectedLayer,
    LatentMapping,
    StyleBasedGenerator,
    check_noise_mode,
    convolve_each,
    demodulate,
    in_precision,
    keep,
    modulate,
)
from torch_utils.ops.bias_act import activation_funcs, bias_act
from torch_utils.ops.conv2d_resample import conv2d_resample
from torch_utils.ops.upfirdn2d import setup_filter, upsample2d
from torch_utils.persistence import persistent_class

BINOMIAL = (1, 3, 3, 1)  # The filter for resampling.
ROOT_HALF = 0.5**0.5  # The sum of two branches that each have this gain keeps its variance.


def map_size(resolution: int, init_res: Sequence[int]) -> tuple[int, int]:
    """Height and width of the feature maps at this nominal resolution."""
    return resolution * init_res[0] // 4, resolution * init_res[1] // 4


def pyramid(top: int, channel_base: int, channel_max: int) -> dict[int, int]:
    """The number of channels at each resolution from 4 up to `top`."""
    return {2**level: min(channel_base >> level, channel_max) for level in range(2, int(top).bit_length())}


def may_use_fp16(resolution: int, top: int, num_fp16_res: int) -> bool:
    return resolution > max(top >> num_fp16_res, 4)


def activate(layer: Any, x: Tensor, gain: float) -> Tensor:
    """The layer's bias, activation and clamp, all followed by `gain`."""
    bias = None if layer.bias is None else layer.bias.to(x.dtype)
    limit = None if layer.conv_clamp is None else gain * layer.conv_clamp
    return bias_act(x, bias, act=layer.activation, gain=gain * layer.act_gain, clamp=limit)


@persistent_class
class MappingNetwork(LatentMapping):
    """Eight layers deep, unless told otherwise."""


@persistent_class
class Conv2dLayer(nn.Module):
    """Resampling, convolution, bias and activation. Without `trainable`, the weight and the bias are buffers."""

    resample_filter: Tensor
    weight: Tensor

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
        keep(self, in_channels=in_channels, out_channels=out_channels, conv_clamp=conv_clamp)
        keep(self, activation=activation, act_gain=float(activation_funcs[activation]["def_gain"]))
        self.up, self.down, self.padding = up, down, kernel_size // 2
        self.weight_gain = 1 / (kernel_size * in_channels**0.5)
        self.register_buffer("resample_filter", setup_filter(resample_filter))

        def store(name: str, tensor: Tensor) -> None:
            setattr(self, name, nn.Parameter(tensor)) if trainable else self.register_buffer(name, tensor)

        store("weight", torch.randn(out_channels, in_channels, kernel_size, kernel_size))
        store("bias", torch.zeros(out_channels)) if bias else keep(self, bias=None)

    def forward(self, x: Tensor, gain: float = 1) -> Tensor:
        kernels = (self.weight_gain * self.weight).to(x.dtype)
        geometry = self.resample_filter, self.up, self.down, self.padding
        return activate(self, conv2d_resample(x, kernels, *geometry, flip_weight=self.up == 1), gain)


@persistent_class
class SynthesisLayer(nn.Module):
    """A demodulated convolution, then noise, bias and activation (Figure 2d)."""

    noise_const: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        w_dim: int,
        resolution: int,
        kernel_size: int = 3,
        up: int = 1,
        use_noise: bool = True,
        activation: str = "lrelu",
        resample_filter: Sequence[float] = BINOMIAL,
        conv_clamp: float | None = None,
        channels_last: bool = False,
        *,
        init_res: Sequence[int] = (4, 4),
    ) -> None:
        super().__init__()
        keep(self, in_channels=in_channels, out_channels=out_channels, w_dim=w_dim, conv_clamp=conv_clamp)
        keep(self, resolution=resolution, init_res=tuple(init_res))
        self.up, self.padding = up, kernel_size // 2
        keep(self, use_noise=use_noise, activation=activation, act_gain=float(activation_funcs[activation]["def_gain"]))
        self.affine = FullyConnectedLayer(w_dim, in_channels, bias_init=1)
        self.weight = nn.Parameter(torch.randn(out_channels, in_channels, kernel_size, kernel_size))
        self.register_buffer("resample_filter", setup_filter(resample_filter))
        if use_noise:
            self.noise_strength = nn.Parameter(torch.zeros(()))
            self.register_buffer("noise_const", torch.randn(map_size(resolution, init_res)))
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(
        self, x: Tensor, w: Tensor, noise_mode: str = "random", fused_modconv: Any = None, gain: float = 1
    ) -> Tensor:
        check_noise_mode(noise_mode)
        kernels = demodulate(modulate(self.weight, self.affine(w)))
        # A layer that enlarges is a transposed convolution, so its kernels are stored the other way round.
        x = convolve_each(x, kernels, f=self.resample_filter, up=self.up, padding=self.padding, flip_weight=self.up < 2)
        if self.use_noise and noise_mode != "none":
            noise = self.noise_const if noise_mode == "const" else torch.randn(x[:, :1].shape, device=x.device)
            x = x + (self.noise_strength * noise).to(x.dtype)
        return activate(self, x, gain)


@persistent_class
class ToRGBLayer(nn.Module):
    """A modulated convolution to the image's channels, without demodulation."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        w_dim: int,
        kernel_size: int = 1,
        conv_clamp: float | None = None,
        channels_last: bool = False,
    ) -> None:
        super().__init__()
        keep(self, in_channels=in_channels, out_channels=out_channels, w_dim=w_dim)
        self.conv_clamp, self.weight_gain = conv_clamp, 1 / (kernel_size * in_channels**0.5)
        self.affine = FullyConnectedLayer(w_dim, in_channels, bias_init=1)
        self.weight = nn.Parameter(torch.randn(out_channels, in_channels, kernel_size, kernel_size))
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, x: Tensor, w: Tensor, fused_modconv: Any = None) -> Tensor:
        colours = convolve_each(x, modulate(self.weight_gain * self.weight, self.affine(w)))
        return bias_act(colours, self.bias.to(colours.dtype), clamp=self.conv_clamp)


@persistent_class
class SynthesisBlock(nn.Module):
    """One resolution (Figure 7). With `in_channels=0` it is the first, and starts from a learned constant."""

    resample_filter: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        w_dim: int,
        resolution: int,
        img_channels: int,
        is_last: bool,
        architecture: str = "skip",
        resample_filter: Sequence[float] = BINOMIAL,
        conv_clamp: float | None = 256,
        use_fp16: bool = False,
        fp16_channels_last: bool = False,
        fused_modconv_default: bool | str = True,
        *,
        init_res: Sequence[int] = (4, 4),
        **options: Any,
    ) -> None:
        super().__init__()
        keep(self, w_dim=w_dim, resolution=resolution, img_channels=img_channels, is_last=is_last)
        keep(self, channels_last=use_fp16 and fp16_channels_last, fused_modconv_default=fused_modconv_default)
        self.in_channels, self.architecture, self.use_fp16 = in_channels, architecture, use_fp16
        self.num_conv, self.num_torgb = 2 if in_channels else 1, int(is_last or architecture == "skip")
        self.register_buffer("resample_filter", setup_filter(resample_filter))

        options.update(w_dim=w_dim, resolution=resolution, conv_clamp=conv_clamp, init_res=init_res)
        if in_channels:
            self.conv0 = SynthesisLayer(in_channels, out_channels, up=2, resample_filter=resample_filter, **options)
        else:
            self.const = nn.Parameter(torch.randn(out_channels, *map_size(resolution, init_res)))
        self.conv1 = SynthesisLayer(out_channels, out_channels, **options)
        if self.num_torgb:
            self.torgb = ToRGBLayer(out_channels, img_channels, w_dim, conv_clamp=conv_clamp)
        if in_channels and architecture == "resnet":
            self.skip = Conv2dLayer(in_channels, out_channels, 1, bias=False, up=2, resample_filter=resample_filter)

    def forward(
        self,
        x: Any,
        img: Tensor | None,
        ws: Tensor,
        force_fp32: bool = False,
        fused_modconv: Any = None,
        update_emas: bool = False,
        **options: Any,
    ) -> tuple[Tensor, Tensor | None]:
        """Features and image at this resolution. `ws` has a row for each convolution, then one for `torgb`."""
        start = x if self.in_channels else self.const.expand(len(ws), -1, -1, -1)
        start = in_precision(start, self.use_fp16 and not force_fp32)
        if not self.in_channels:
            features = self.conv1(start, ws[:, 0], **options)
        elif self.architecture == "resnet":
            features = self.conv1(self.conv0(start, ws[:, 0], **options), ws[:, 1], gain=ROOT_HALF, **options)
            features = features + self.skip(start, gain=ROOT_HALF)
        else:
            features = self.conv1(self.conv0(start, ws[:, 0], **options), ws[:, 1], **options)

        coarse = None if img is None else upsample2d(img, self.resample_filter)
        if not self.num_torgb:
            return features, coarse
        detail = self.torgb(features, ws[:, self.num_conv]).float().contiguous()
        return features, detail if coarse is None else coarse + detail


@persistent_class
class SynthesisNetwork(nn.Module):
    """Blocks `b4` to `b{img_resolution}`, from `ws` [N, num_ws, w_dim] to images."""

    def __init__(
        self,
        w_dim: int,
        img_resolution: int,
        img_channels: int,
        channel_base: int = 32768,
        channel_max: int = 512,
        num_fp16_res: int = 4,
        *,
        init_res: Sequence[int] = (4, 4),
        **options: Any,
    ) -> None:
        super().__init__()
        widths = pyramid(img_resolution, channel_base, channel_max)
        keep(self, w_dim=w_dim, img_channels=img_channels, num_fp16_res=num_fp16_res, init_res=tuple(init_res))
        keep(self, img_resolution=img_resolution, img_resolution_log2=len(widths) + 1, num_ws=2 * len(widths))
        self.block_resolutions = list(widths)
        for side, width in widths.items():
            sizes = widths.get(side // 2, 0), width, w_dim, side, img_channels
            half = may_use_fp16(side, img_resolution, num_fp16_res)
            block = SynthesisBlock(*sizes, side == img_resolution, use_fp16=half, init_res=init_res, **options)
            self.add_module(f"b{side}", block)

    def forward(self, ws: Tensor, **options: Any) -> Tensor:
        flow: Any = (None, None)
        for side in self.block_resolutions:
            block = getattr(self, f"b{side}")
            flow = block(*flow, ws[:, : block.num_conv + block.num_torgb].float(), **options)
            ws = ws[:, block.num_conv :]  # A block's torgb shares its w with the next block's first convolution.
        return flow[1]


@persistent_class
class Generator(StyleBasedGenerator):
    """StyleGAN2."""

    parts = SynthesisNetwork, MappingNetwork

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(generator_keywords(state))
