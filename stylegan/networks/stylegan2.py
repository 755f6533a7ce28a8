"""The StyleGAN2 generator (Karras et al. 2020, "Analyzing and Improving the Image Quality of StyleGAN")."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from stylegan._shapes import SQUARE_BASE, base_keyword, checked_base, map_size
from stylegan.networks import _chains, generator, sources
from stylegan.networks.generator import check_noise_mode
from stylegan.networks.layers import BINOMIAL, Conv2dLayer, FullyConnectedLayer, default_gain, gaussian
from stylegan.networks.mapping import MappingNetwork
from stylegan.networks.modulation import Geometry, channel_energy, demodulation, modulated
from stylegan.networks.precision import as_features, compute_dtype
from stylegan.networks.pyramid import Pyramid, check_architecture
from torch_utils.kernels.cpu import memory
from torch_utils.kernels.layout import is_channels_last
from torch_utils.kernels.resampling import Padding
from torch_utils.misc import assert_shape
from torch_utils.ops.bias_act import bias_act
from torch_utils.ops.modulate import Finish
from torch_utils.ops.upfirdn2d import setup_filter, upsample2d
from torch_utils.persistence import Persistent


def modulated_conv2d(
    x: Tensor,
    weight: Tensor,
    styles: Tensor,
    noise: Tensor | None = None,
    up: int = 1,
    down: int = 1,
    padding: Padding = 0,
    resample_filter: Tensor | None = None,
    demodulate: bool = True,
    flip_weight: bool = True,
    fused_modconv: bool | None = True,
) -> Tensor:
    """`conv2d_resample` with `weight` [O, I, k, k] scaled by each sample's `styles` [N, I], plus `noise`.

    `fused_modconv`, here and in the layers, is accepted and ignored: it names an order of evaluation, and the shapes
    decide that.
    """
    assert_shape(styles, [x.shape[0], weight.shape[1]])
    gains = demodulation(channel_energy(weight), styles) if demodulate else None
    return modulated(x, weight, styles, gains, Geometry(resample_filter, up, down, padding, flip_weight), Finish(noise))


class SynthesisLayer(Persistent, nn.Module, source=sources.STYLEGAN2):
    """A demodulated convolution, then noise, bias and activation. `resolution` is the output's nominal one."""

    resample_filter: Tensor
    noise_const: Tensor
    init_res: Sequence[int] = SQUARE_BASE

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
        init_res: Sequence[int] = SQUARE_BASE,
    ) -> None:
        super().__init__()
        self.init_res = checked_base(init_res)
        self.in_channels, self.out_channels, self.w_dim = in_channels, out_channels, w_dim
        self.resolution, self.up, self.padding, self.use_noise = resolution, up, kernel_size // 2, use_noise
        self.activation, self.act_gain, self.conv_clamp = activation, default_gain(activation), conv_clamp
        self.affine = FullyConnectedLayer(w_dim, in_channels, bias_init=1)
        self.weight = nn.Parameter(gaussian(out_channels, in_channels, kernel_size, kernel_size))
        self.register_buffer("resample_filter", setup_filter(resample_filter))
        if use_noise:
            self.noise_strength = nn.Parameter(torch.zeros(()))
            self.register_buffer("noise_const", gaussian(*map_size(resolution, init_res)))
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(
        self, x: Tensor, w: Tensor, noise_mode: str = "random", fused_modconv: bool | None = True, gain: float = 1
    ) -> Tensor:
        return modulated(x, *self._convolution(x, w, noise_mode, fused_modconv, gain))

    def _convolution(
        self, x: Tensor, w: Tensor, noise_mode: str = "random", fused_modconv: bool | None = True, gain: float = 1
    ) -> _chains.Convolution:
        """What the layer does to a batch that is as long as `x`, and on its device."""
        check_noise_mode(noise_mode)
        styles = self.affine(w)
        assert_shape(styles, [x.shape[0], self.weight.shape[1]])
        gains = demodulation(channel_energy(self.weight), styles)
        geometry = Geometry(self.resample_filter, self.up, padding=self.padding, flip_weight=self.up == 1)
        clamp = None if self.conv_clamp is None else self.conv_clamp * gain
        finish = Finish(*self._noise(x, noise_mode), self.bias, self.activation, self.act_gain * gain, clamp)
        return _chains.Convolution(self.weight, styles, gains, geometry, finish)

    def _noise(self, x: Tensor, mode: str) -> tuple[Tensor | None, Tensor | None]:
        """The noise and its strength."""
        if mode == "none" or not self.use_noise:
            return None, None
        if mode == "const":
            return self.noise_const, self.noise_strength
        return torch.randn(x.shape[0], 1, *self.noise_const.shape[-2:], device=x.device), self.noise_strength

    def extra_repr(self) -> str:
        return f"{self.in_channels} -> {self.out_channels}, {self.resolution} px, up={self.up}"


_LAYER_FORWARD = SynthesisLayer.forward  # Users may replace it, in a layer or in the class.


class ToRGBLayer(Persistent, nn.Module, source=sources.STYLEGAN2):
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
        self.in_channels, self.out_channels, self.w_dim, self.conv_clamp = in_channels, out_channels, w_dim, conv_clamp
        self.weight_gain = 1 / math.sqrt(in_channels * kernel_size**2)
        self.affine = FullyConnectedLayer(w_dim, in_channels, bias_init=1)
        self.weight = nn.Parameter(gaussian(out_channels, in_channels, kernel_size, kernel_size))
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, x: Tensor, w: Tensor, fused_modconv: bool | None = True) -> Tensor:
        styles = self.affine(w) * self.weight_gain
        if _chains.is_worthwhile(self, x, w) and is_channels_last(x) and self.weight.shape[2:] == (1, 1) and len(x):
            assert_shape(styles, x.shape[:2])
            colours = _chains.to_colours(x, self.weight, styles)
        else:
            colours = modulated_conv2d(x, self.weight, styles, demodulate=False)
        return bias_act(colours, self.bias, clamp=self.conv_clamp)

    def extra_repr(self) -> str:
        return f"{self.in_channels} -> {self.out_channels}"


class SynthesisBlock(Persistent, nn.Module, source=sources.STYLEGAN2):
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
        init_res: Sequence[int] = SQUARE_BASE,
        **layer_kwargs: Any,
    ) -> None:
        super().__init__()
        check_architecture(architecture)
        self.in_channels, self.w_dim, self.resolution, self.img_channels = in_channels, w_dim, resolution, img_channels
        self.is_last, self.architecture, self.fused_modconv_default = is_last, architecture, fused_modconv_default
        self.use_fp16, self.channels_last = use_fp16, use_fp16 and fp16_channels_last
        self.num_conv = 2 if in_channels else 1
        self.num_torgb = int(is_last or architecture == "skip")
        self.register_buffer("resample_filter", setup_filter(resample_filter))

        common = {"w_dim": w_dim, "resolution": resolution, "conv_clamp": conv_clamp, **layer_kwargs}
        common |= base_keyword(checked_base(init_res))
        if in_channels:
            self.conv0 = SynthesisLayer(in_channels, out_channels, up=2, resample_filter=resample_filter, **common)
        else:
            self.const = nn.Parameter(gaussian(out_channels, *map_size(resolution, init_res)))
        self.conv1 = SynthesisLayer(out_channels, out_channels, **common)
        if self.num_torgb:
            self.torgb = ToRGBLayer(out_channels, img_channels, w_dim, conv_clamp=conv_clamp)
        if in_channels and architecture == "resnet":
            self.skip = Conv2dLayer(in_channels, out_channels, 1, bias=False, up=2, resample_filter=resample_filter)

    def forward(
        self,
        x: Tensor | None,
        img: Tensor | None,
        ws: Tensor,
        force_fp32: bool = False,
        fused_modconv: bool | None = None,
        update_emas: bool = False,
        **layer_kwargs: Any,
    ) -> tuple[Tensor, Tensor | None]:
        """Features and image at this resolution. `ws` has a row for each convolution, then one for `torgb`."""
        return self._run([x], img, ws, force_fp32, fused_modconv, update_emas, **layer_kwargs)

    def _run(
        self,
        handed_over: list[Tensor | None],
        img: Tensor | None,
        ws: Tensor,
        force_fp32: bool = False,
        fused_modconv: bool | None = None,
        update_emas: bool = False,
        **layer_kwargs: Any,
    ) -> tuple[Tensor, Tensor | None]:
        """Takes the features out of the list, so that they can be freed as soon as the first layer has read them."""
        x = handed_over.pop()
        assert_shape(ws, [None, self.num_conv + self.num_torgb, self.w_dim])
        w = ws.unbind(1)
        weight = self.conv1.weight
        dtype = compute_dtype(weight, self.use_fp16 and not force_fp32)
        if self.in_channels == 0:
            start = self.const.expand(ws.shape[0], -1, -1, -1)
            features = self.conv1(as_features(start, dtype, self.channels_last), w[0], **layer_kwargs)
        elif x is None:
            raise ValueError("only the first block can start without features")
        else:
            x = as_features(x, dtype, self.channels_last)
            halved: dict[str, Any] = {"gain": math.sqrt(0.5)} if self.architecture == "resnet" else {}
            shortcut = x if halved else None
            if _chains.can_chain([self.conv0, self.conv1], _LAYER_FORWARD, x, ws):
                first = self.conv0._convolution(x, w[0], **layer_kwargs)
                features = _chains.convolve_twice(x, first, self.conv1._convolution(x, w[1], **halved, **layer_kwargs))
            else:
                x = self.conv0(x, w[0], **layer_kwargs)
                features = self.conv1(x, w[1], **halved, **layer_kwargs)
            if shortcut is not None:
                features = features + self.skip(shortcut, **halved)

        if img is not None:
            img = upsample2d(img, self.resample_filter)
        if self.num_torgb:
            detail = self.torgb(features, w[-1]).to(weight.dtype).contiguous()
            img = detail if img is None else img + detail
        return features, img

    def extra_repr(self) -> str:
        return f"{self.resolution} px, {self.architecture}"


_BLOCK_FORWARD = SynthesisBlock.forward


class SynthesisNetwork(Persistent, nn.Module, source=sources.STYLEGAN2):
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
        init_res: Sequence[int] = SQUARE_BASE,
        **block_kwargs: Any,
    ) -> None:
        super().__init__()
        self.init_res = checked_base(init_res)
        block_kwargs |= base_keyword(self.init_res)
        pyramid = Pyramid(img_resolution, channel_base, channel_max, num_fp16_res)
        self.w_dim, self.img_channels, self.num_fp16_res = w_dim, img_channels, num_fp16_res
        self.img_resolution, self.img_resolution_log2 = img_resolution, pyramid.log2
        self.block_resolutions = pyramid.resolutions
        self.num_ws = 2 * len(self.block_resolutions)
        below = 0
        for size in self.block_resolutions:
            width, last = pyramid.width(size), size == img_resolution
            block = SynthesisBlock(
                below, width, w_dim, size, img_channels, last, use_fp16=pyramid.is_half(size), **block_kwargs
            )
            self.add_module(f"b{size}", block)
            below = width

    def forward(self, ws: Tensor, **block_kwargs: Any) -> Tensor:
        assert_shape(ws, [None, self.num_ws, self.w_dim])
        blocks = [getattr(self, f"b{size}") for size in self.block_resolutions]
        ws = ws.to(blocks[0].const.dtype)
        if not _chains.are_unobserved(blocks, _BLOCK_FORWARD):
            return self._run(blocks, ws, False, block_kwargs)
        with memory.reusing():
            return memory.resizable(self._run(blocks, ws, True, block_kwargs))

    @staticmethod
    def _run(blocks: list[SynthesisBlock], ws: Tensor, is_unobserved: bool, block_kwargs: dict[str, Any]) -> Tensor:
        features: list[Tensor | None] = [None]
        img: Any = None
        row = 0
        for block in blocks:
            rows = ws[:, row : row + block.num_conv + block.num_torgb]
            if is_unobserved:
                *features, img = block._run(features, img, rows, **block_kwargs)
            else:
                *features, img = block(features.pop(), img, rows, **block_kwargs)
            row += block.num_conv  # A block's torgb shares its w with the next block's first convolution.
        return img


class Generator(generator.Generator, source=sources.STYLEGAN2):
    """StyleGAN2."""

    synthesis_class = SynthesisNetwork
    mapping_class = MappingNetwork
