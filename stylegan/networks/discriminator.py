"""The discriminator of StyleGAN2 and StyleGAN3."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from stylegan._shapes import SQUARE_BASE, base_keyword, checked_base, map_size
from stylegan.networks import sources
from stylegan.networks.layers import BINOMIAL, Conv2dLayer, FullyConnectedLayer
from stylegan.networks.mapping import MappingNetwork
from stylegan.networks.precision import as_features, compute_dtype
from stylegan.networks.pyramid import Pyramid, check_architecture
from torch_utils._hooks import only_calls_forward
from torch_utils.misc import assert_shape
from torch_utils.ops.upfirdn2d import downsample2d, setup_filter
from torch_utils.persistence import Persistent


class DiscriminatorBlock(Persistent, nn.Module, source=sources.STYLEGAN2):
    """Halves the resolution. With `in_channels=0` it is the first block, and reads the image.

    Layers are numbered from `first_layer_idx`, and those below `freeze_layers` do not learn.
    """

    resample_filter: Tensor
    init_res: Sequence[int] = SQUARE_BASE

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
        init_res: Sequence[int] = SQUARE_BASE,
    ) -> None:
        super().__init__()
        self.init_res = checked_base(init_res)
        check_architecture(architecture)
        self.in_channels, self.resolution, self.img_channels = in_channels, resolution, img_channels
        self.first_layer_idx, self.architecture = first_layer_idx, architecture
        self.use_fp16, self.channels_last = use_fp16, use_fp16 and fp16_channels_last
        self.register_buffer("resample_filter", setup_filter(resample_filter))

        learns = (index >= freeze_layers for index in itertools.count(first_layer_idx))
        activated: dict[str, Any] = {"activation": activation, "conv_clamp": conv_clamp}
        downsampled: dict[str, Any] = {"down": 2, "resample_filter": resample_filter}
        if in_channels == 0 or architecture == "skip":
            self.fromrgb = Conv2dLayer(img_channels, tmp_channels, 1, trainable=next(learns), **activated)
        self.conv0 = Conv2dLayer(tmp_channels, tmp_channels, 3, trainable=next(learns), **activated)
        self.conv1 = Conv2dLayer(tmp_channels, out_channels, 3, trainable=next(learns), **activated, **downsampled)
        if architecture == "resnet":
            self.skip = Conv2dLayer(tmp_channels, out_channels, 1, bias=False, trainable=next(learns), **downsampled)
        self.num_layers = len(list(self.children()))

    def forward(self, x: Tensor | None, img: Tensor | None, force_fp32: bool = False) -> tuple[Tensor, Tensor | None]:
        dtype = compute_dtype(self.conv0.weight, self.use_fp16 and not force_fp32)
        if x is not None:
            x = as_features(x, dtype, self.channels_last)
        if self.in_channels == 0 or self.architecture == "skip":
            if img is None:
                raise ValueError("this block reads the image, so it needs one")
            assert_shape(img, [None, self.img_channels, *map_size(self.resolution, self.init_res)])
            img = as_features(img, dtype, self.channels_last)
            x = self.fromrgb(img) if x is None else x + self.fromrgb(img)
            img = downsample2d(img, self.resample_filter) if self.architecture == "skip" else None
        if self.architecture != "resnet":
            return self.conv1(self.conv0(x)), img
        half = math.sqrt(0.5)
        return self.skip(x, gain=half) + self.conv1(self.conv0(x), gain=half), img

    def extra_repr(self) -> str:
        return f"{self.resolution} px, {self.architecture}"


def fitting_group(group_size: int | None, batch: int) -> int:
    """The largest group up to `group_size` that divides `batch`; or the next one above, if that would be 1."""
    wanted = min(group_size or batch, batch)
    candidates = [*range(wanted, 1, -1), *range(wanted + 1, batch + 1)] if wanted > 1 else []
    return next((size for size in candidates if batch % size == 0), 1)


class MinibatchStdLayer(Persistent, nn.Module, source=sources.STYLEGAN2):
    """Appends `num_channels` constant maps that tell how much a group of samples varies (Karras et al. 2018)."""

    def __init__(self, group_size: int | None, num_channels: int = 1) -> None:
        super().__init__()
        self.group_size, self.num_channels = group_size, num_channels

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        members = x.unflatten(0, (fitting_group(self.group_size, batch), -1))  # Groups are strided, not contiguous.
        centred = members - members.mean(0)
        deviation = torch.sqrt((centred * centred).mean(0) + 1e-8)  # [groups, C, H, W]
        spread = deviation.unflatten(1, (self.num_channels, -1)).mean((2, 3, 4))
        maps = spread.repeat(len(members), 1)[:, :, None, None].expand(-1, -1, height, width)
        return torch.cat([x, maps], dim=1)

    def extra_repr(self) -> str:
        return f"group_size={self.group_size}"


class DiscriminatorEpilogue(Persistent, nn.Module, source=sources.STYLEGAN2):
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
        init_res: Sequence[int] = SQUARE_BASE,
    ) -> None:
        super().__init__()
        check_architecture(architecture)
        self.in_channels, self.cmap_dim, self.resolution = in_channels, cmap_dim, resolution
        self.img_channels, self.architecture = img_channels, architecture
        if architecture == "skip":
            self.fromrgb = Conv2dLayer(img_channels, in_channels, 1, activation=activation)
        self.mbstd = MinibatchStdLayer(mbstd_group_size, mbstd_num_channels) if mbstd_num_channels else None
        self.conv = Conv2dLayer(
            in_channels + mbstd_num_channels, in_channels, 3, True, activation, conv_clamp=conv_clamp
        )
        cells = math.prod(map_size(resolution, checked_base(init_res)))
        self.fc = FullyConnectedLayer(in_channels * cells, in_channels, activation=activation)
        self.out = FullyConnectedLayer(in_channels, cmap_dim or 1)

    def forward(self, x: Tensor, img: Tensor | None, cmap: Tensor | None, force_fp32: bool = False) -> Tensor:
        x = x.to(self.conv.weight.dtype)
        if self.architecture == "skip":
            if img is None:
                raise ValueError("the skip architecture reads the image, so it needs one")
            x = x + self.fromrgb(img.to(x.dtype))
        if self.mbstd is not None:
            x = self.mbstd(x)
        scores = self.out(self.fc(self.conv(as_features(x, x.dtype)).flatten(1)))
        return (scores * cmap).sum(1, keepdim=True) / math.sqrt(self.cmap_dim) if self.cmap_dim else scores


class Discriminator(Persistent, nn.Module, source=sources.STYLEGAN2):
    """Blocks `b{img_resolution}` to `b8` and the epilogue `b4`, from images and labels to logits [N, 1].

    `init_res` gives the images' proportions, as for the generators.
    """

    init_res: Sequence[int] = SQUARE_BASE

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
        block_kwargs: Mapping[str, Any] = {},
        mapping_kwargs: Mapping[str, Any] = {},
        epilogue_kwargs: Mapping[str, Any] = {},
        *,
        init_res: Sequence[int] = SQUARE_BASE,
    ) -> None:
        super().__init__()
        self.init_res = checked_base(init_res)
        pyramid = Pyramid(img_resolution, channel_base, channel_max, num_fp16_res)
        self.c_dim, self.img_channels = c_dim, img_channels
        self.img_resolution, self.img_resolution_log2 = img_resolution, pyramid.log2
        self.block_resolutions = pyramid.resolutions[:0:-1]

        everywhere: dict[str, Any] = {"architecture": architecture, "conv_clamp": conv_clamp, **base_keyword(init_res)}
        above = layers = 0
        for size in self.block_resolutions:
            width, below, half = pyramid.width(size), pyramid.width(size // 2), pyramid.is_half(size)
            block = DiscriminatorBlock(
                above, width, below, size, img_channels, layers, use_fp16=half, **everywhere, **block_kwargs
            )
            self.add_module(f"b{size}", block)
            above, layers = below, layers + block.num_layers

        embedding = 0 if c_dim == 0 else pyramid.width(4) if cmap_dim is None else cmap_dim
        if c_dim:
            self.mapping = MappingNetwork(0, c_dim, embedding, None, w_avg_beta=None, **mapping_kwargs)
        self.b4 = DiscriminatorEpilogue(pyramid.width(4), embedding, 4, img_channels, **everywhere, **epilogue_kwargs)

    def forward(self, img: Tensor, c: Tensor | None = None, update_emas: bool = False, **block_kwargs: Any) -> Tensor:
        flow = None, img
        for size in self.block_resolutions:
            flow = getattr(self, f"b{size}")(*flow, **block_kwargs)
        return self.b4(*flow, self.mapping(None, c) if self.c_dim else None)


_STOCK_CLASSES = (
    *(Discriminator, DiscriminatorBlock, DiscriminatorEpilogue, MinibatchStdLayer),
    *(Conv2dLayer, FullyConnectedLayer, MappingNetwork),
)
_STOCK_FORWARDS = {stock.forward for stock in _STOCK_CLASSES}

# Counted for one batch in the first block. With more, a CPU gains nothing from a joint batch, and needs more memory.
_MOST_JOINT_FEATURES = 2**21


def _joint_group(D: Any, batch: int) -> int | None:
    """The size of the minibatch-std groups if `D` may score two batches in one pass, and otherwise `None`.

    That needs a stock discriminator without hooks, whose groups keep their size in a batch that is twice as large.
    """
    if not isinstance(D, Discriminator):
        return None
    first = getattr(D, f"b{D.block_resolutions[0]}").conv0.weight if D.block_resolutions else None
    if first is not None and first.is_cpu and batch * len(first) * D.img_resolution**2 > _MOST_JOINT_FEATURES:
        return None
    for module in D.modules():
        if getattr(module.forward, "__func__", None) not in _STOCK_FORWARDS or not only_calls_forward(module):
            return None
    size = 1 if D.b4.mbstd is None else D.b4.mbstd.group_size
    return group if (group := fitting_group(size, batch)) == fitting_group(size, 2 * batch) else None
