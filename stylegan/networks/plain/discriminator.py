"""The discriminator of StyleGAN2 and StyleGAN3."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from stylegan.networks.plain._editions import discriminator_keywords
from stylegan.networks.plain.layers import FullyConnectedLayer, in_precision, keep
from stylegan.networks.plain.stylegan2 import (
    BINOMIAL,
    ROOT_HALF,
    Conv2dLayer,
    MappingNetwork,
    map_size,
    may_use_fp16,
    pyramid,
)
from torch_utils.ops.upfirdn2d import downsample2d, setup_filter
from torch_utils.persistence import persistent_class


@persistent_class
class DiscriminatorBlock(nn.Module):
    """Halves the resolution. With `in_channels=0` it is the first block, and reads the image.

    Layers are numbered from `first_layer_idx`, and those below `freeze_layers` do not learn.
    """

    resample_filter: Tensor
    fromrgb: Conv2dLayer
    conv0: Conv2dLayer
    conv1: Conv2dLayer
    skip: Conv2dLayer

    def __init__(
        self,
        in_channels: int,
        tmp_channels: int,
        out_channels: int,
        resolution: int,
        img_channels: int,
        first_layer_idx: int,
        architecture: str = "resnet",
        activation: str = "lrelu",
        resample_filter: Sequence[float] = BINOMIAL,
        conv_clamp: float | None = None,
        use_fp16: bool = False,
        fp16_channels_last: bool = False,
        freeze_layers: int = 0,
        *,
        init_res: Sequence[int] = (4, 4),
    ) -> None:
        super().__init__()
        keep(self, in_channels=in_channels, img_channels=img_channels, resolution=resolution, init_res=tuple(init_res))
        keep(self, first_layer_idx=first_layer_idx, channels_last=use_fp16 and fp16_channels_last)
        self.architecture, self.use_fp16, self.num_layers = architecture, use_fp16, 0
        self.register_buffer("resample_filter", setup_filter(resample_filter))

        def add(name: str, *sizes: Any, **options: Any) -> None:
            options["trainable"] = first_layer_idx + self.num_layers >= freeze_layers
            self.add_module(name, Conv2dLayer(*sizes, **options))
            self.num_layers += 1

        nonlinear = {"activation": activation, "conv_clamp": conv_clamp}
        if in_channels == 0 or architecture == "skip":
            add("fromrgb", img_channels, tmp_channels, 1, **nonlinear)
        add("conv0", tmp_channels, tmp_channels, 3, **nonlinear)
        add("conv1", tmp_channels, out_channels, 3, down=2, resample_filter=resample_filter, **nonlinear)
        if architecture == "resnet":
            add("skip", tmp_channels, out_channels, 1, down=2, resample_filter=resample_filter, bias=False)

    def forward(self, x: Any, img: Any, force_fp32: bool = False) -> tuple[Tensor, Tensor | None]:
        half = self.use_fp16 and not force_fp32
        features: Any = 0 if x is None else in_precision(x, half)
        if hasattr(self, "fromrgb"):
            features = features + self.fromrgb(in_precision(img, half))
        smaller = downsample2d(img, self.resample_filter) if self.architecture == "skip" else None
        if self.architecture != "resnet":
            return self.conv1(self.conv0(features)), smaller
        return self.skip(features, gain=ROOT_HALF) + self.conv1(self.conv0(features), gain=ROOT_HALF), smaller


@persistent_class
class MinibatchStdLayer(nn.Module):
    """Appends `num_channels` constant maps that tell how much a group of samples varies (Karras et al. 2018)."""

    def __init__(self, group_size: int | None, num_channels: int = 1) -> None:
        super().__init__()
        self.group_size, self.num_channels = group_size, num_channels

    def forward(self, x: Tensor) -> Tensor:
        size = min(self.group_size or len(x), len(x))
        if len(x) % size:
            raise ValueError(f"the batch of {len(x)} must be a multiple of group_size={size}")
        members = torch.stack(x.chunk(size)).reshape(size, len(x) // size, self.num_channels, -1)
        spread = torch.sqrt(members.var(0, unbiased=False) + 1e-8).mean(2)  # [groups, num_channels]
        return torch.cat([x, spread.repeat(size, 1)[:, :, None, None].expand(-1, -1, *x.shape[2:])], dim=1)


@persistent_class
class DiscriminatorEpilogue(nn.Module):
    """From the last features to a logit. With `cmap_dim`, the logit is a projection on the label's embedding."""

    def __init__(
        self,
        in_channels: int,
        cmap_dim: int,
        resolution: int,
        img_channels: int,
        architecture: str = "resnet",
        mbstd_group_size: int | None = 4,
        mbstd_num_channels: int = 1,
        activation: str = "lrelu",
        conv_clamp: float | None = None,
        *,
        init_res: Sequence[int] = (4, 4),
    ) -> None:
        super().__init__()
        keep(self, in_channels=in_channels, img_channels=img_channels, resolution=resolution, architecture=architecture)
        self.cmap_dim, width, (rows, columns) = cmap_dim, in_channels, map_size(resolution, init_res)
        if architecture == "skip":
            self.fromrgb = Conv2dLayer(img_channels, width, 1, activation=activation)
        self.mbstd = MinibatchStdLayer(mbstd_group_size, mbstd_num_channels) if mbstd_num_channels else None
        self.conv = Conv2dLayer(width + mbstd_num_channels, width, 3, activation=activation, conv_clamp=conv_clamp)
        self.fc = FullyConnectedLayer(width * rows * columns, width, activation=activation)
        self.out = FullyConnectedLayer(width, cmap_dim or 1)

    def forward(self, x: Tensor, img: Any, cmap: Any, force_fp32: bool = False) -> Tensor:
        x = x.float() + (self.fromrgb(img.float()) if hasattr(self, "fromrgb") else 0)
        scores = self.out(self.fc(self.conv(x if self.mbstd is None else self.mbstd(x)).flatten(1)))
        return torch.sum(scores * cmap, 1, keepdim=True) / self.cmap_dim**0.5 if self.cmap_dim else scores


@persistent_class
class Discriminator(nn.Module):
    """Blocks `b{img_resolution}` to `b8` and the epilogue `b4`, from images and labels to logits [N, 1]."""

    def __init__(
        self,
        c_dim: int,
        img_resolution: int,
        img_channels: int,
        architecture: str = "resnet",
        channel_base: int = 32768,
        channel_max: int = 512,
        num_fp16_res: int = 4,
        conv_clamp: float | None = 256,
        cmap_dim: int | None = None,
        block_kwargs: Any = (),
        mapping_kwargs: Any = (),
        epilogue_kwargs: Any = (),
        *,
        init_res: Sequence[int] = (4, 4),
    ) -> None:
        super().__init__()
        widths = pyramid(img_resolution, channel_base, channel_max)
        keep(self, img_resolution=img_resolution, img_resolution_log2=len(widths) + 1, init_res=tuple(init_res))
        keep(self, img_channels=img_channels)
        self.c_dim, self.block_resolutions = c_dim, list(widths)[:0:-1]

        shared, layers = {"architecture": architecture, "conv_clamp": conv_clamp, "init_res": init_res}, 0
        for side in self.block_resolutions:
            sizes = widths[side] if layers else 0, widths[side], widths[side // 2], side, img_channels
            half = may_use_fp16(side, img_resolution, num_fp16_res)
            block = DiscriminatorBlock(*sizes, layers, use_fp16=half, **dict(block_kwargs, **shared))
            self.add_module(f"b{side}", block)
            layers += block.num_layers

        embedding = 0 if c_dim == 0 else widths[4] if cmap_dim is None else cmap_dim
        if c_dim:
            self.mapping = MappingNetwork(0, c_dim, embedding, None, w_avg_beta=None, **dict(mapping_kwargs))
        self.b4 = DiscriminatorEpilogue(widths[4], embedding, 4, img_channels, **dict(epilogue_kwargs, **shared))

    def forward(self, img: Tensor, c: Tensor | None = None, update_emas: bool = False, **options: Any) -> Tensor:
        flow = None, img
        for side in self.block_resolutions:
            flow = getattr(self, f"b{side}")(*flow, **options)
        return self.b4(*flow, self.mapping(None, c) if self.c_dim else None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(discriminator_keywords(state))
