"""The ADA augmentation pipeline: its transforms, and how their parameters are sampled (the paper's appendix B)."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan.augment.colour import recolour
from stylegan.augment.draws import Draws
from stylegan.augment.geometry import Warp, resample
from stylegan.augment.wavelets import octave_filters, wavelets
from stylegan.choices import PIPELINES
from stylegan.networks import sources
from torch_utils.misc import constant
from torch_utils.ops import conv2d_gradfix
from torch_utils.ops.upfirdn2d import setup_filter
from torch_utils.persistence import Persistent

# The expected power in each band for natural images, whose spectrum falls as 1/f.
_BAND_POWER = (10 / 13, 1 / 13, 1 / 13, 1 / 13)


class AugmentPipe(Persistent, nn.Module, source=sources.AUGMENT):
    """Applies each transform to each image with probability `p` times the argument named after that transform.

    `p` is a buffer, and starts at 1. The `_max` arguments are the bounds of uniform distributions, as fractions of the
    image size or of 180°. The `_std` arguments are the standard deviations of normal distributions: in octaves for
    scale factors, and as fractions of the image size for distances.
    """

    p: Tensor
    Hz_geom: Tensor
    Hz_fbank: Tensor

    def __init__(
        self,
        xflip: float = 0,
        rotate90: float = 0,
        xint: float = 0,
        xint_max: float = 0.125,
        scale: float = 0,
        rotate: float = 0,
        aniso: float = 0,
        xfrac: float = 0,
        scale_std: float = 0.2,
        rotate_max: float = 1,
        aniso_std: float = 0.2,
        xfrac_std: float = 0.125,
        brightness: float = 0,
        contrast: float = 0,
        lumaflip: float = 0,
        hue: float = 0,
        saturation: float = 0,
        brightness_std: float = 0.2,
        contrast_std: float = 0.5,
        hue_max: float = 1,
        saturation_std: float = 1,
        imgfilter: float = 0,
        imgfilter_bands: Sequence[float] = (1, 1, 1, 1),
        imgfilter_std: float = 1,
        noise: float = 0,
        cutout: float = 0,
        noise_std: float = 0.1,
        cutout_size: float = 0.5,
    ) -> None:
        super().__init__()
        self.xflip, self.rotate90, self.xint, self.xint_max = xflip, rotate90, xint, xint_max
        self.scale, self.scale_std, self.rotate, self.rotate_max = scale, scale_std, rotate, rotate_max
        self.aniso, self.aniso_std, self.xfrac, self.xfrac_std = aniso, aniso_std, xfrac, xfrac_std
        self.brightness, self.brightness_std = brightness, brightness_std
        self.contrast, self.contrast_std, self.lumaflip = contrast, contrast_std, lumaflip
        self.hue, self.hue_max, self.saturation, self.saturation_std = hue, hue_max, saturation, saturation_std
        self.imgfilter, self.imgfilter_bands, self.imgfilter_std = imgfilter, list(imgfilter_bands), imgfilter_std
        self.noise, self.noise_std, self.cutout, self.cutout_size = noise, noise_std, cutout, cutout_size
        if len(imgfilter_bands) != len(_BAND_POWER):
            raise ValueError(f"imgfilter_bands needs {len(_BAND_POWER)} entries, not {len(imgfilter_bands)}")
        self.register_buffer("p", torch.ones(()))
        self.register_buffer("Hz_geom", setup_filter(wavelets["sym6"]))
        self.register_buffer("Hz_fbank", torch.from_numpy(octave_filters()).float())

    def forward(self, images: Tensor, debug_percentile: float | None = None) -> Tensor:
        """Augment NCHW images. `debug_percentile` applies every transform, with parameters fixed at that percentile."""
        if images.ndim != 4:
            raise ValueError(f"expected images of shape [N, C, H, W], got {list(images.shape)}")
        draws = Draws(images, self.p, None if debug_percentile is None else float(debug_percentile))
        if self._uses("bg"):
            images = resample(images, self._warp(draws), self.Hz_geom)
        if self._uses("color"):
            images = self._recolour(images, draws)
        if self.imgfilter:
            images = self._filter_bands(images, draws)
        if self.noise:
            sigma = draws.gate(draws.magnitude() * self.noise_std, self.noise)
            images = images + sigma[:, None, None, None] * torch.randn(images.shape, device=images.device)
        if self.cutout:
            images = self._cut_out(images, draws)
        return images

    def _uses(self, pipeline: str) -> bool:
        return any(getattr(self, name) for name in PIPELINES[pipeline])

    def _warp(self, draws: Draws) -> Warp:
        warp = Warp.identity(draws.images)
        size = constant(draws.images.shape[:1:-1], dtype=warp.shift.dtype, device=warp.shift.device)

        # Rotation is tried twice. With this probability for each, at least one happens with probability `rotate * p`.
        per_try = 1 - (1 - self.rotate * self.p).clamp(0, 1).sqrt() if self.rotate else self.p

        def half_rotation() -> Tensor:
            return draws.signed(bound=math.pi * self.rotate_max) * draws.chance(per_try)

        if self.xflip:
            sign = 1 - 2 * draws.gate(draws.choice(2), self.xflip)
            warp = warp.stretched(sign, sign.abs())
        if self.rotate90:
            warp = warp.turned(draws.gate(draws.choice(4), self.rotate90) * (math.pi / 2))
        if self.xint:
            warp = warp.moved((draws.gate(draws.signed(2, bound=self.xint_max), self.xint) * size).round())
        if self.scale:
            factor = draws.gate(draws.normal(std=self.scale_std), self.scale).exp2()
            warp = Warp(warp.linear / factor.view(-1, 1, 1), warp.shift)
        if self.rotate:
            warp = warp.turned(half_rotation())
        if self.aniso:
            factor = draws.gate(draws.normal(std=self.aniso_std), self.aniso).exp2()
            warp = warp.stretched(factor, factor.reciprocal())
        if self.rotate:  # Turning before and after the stretch makes its direction random.
            angle = half_rotation()
            warp = warp.turned(angle) if draws.percentile is None else warp
        if self.xfrac:
            warp = warp.moved(draws.gate(draws.normal(2, std=self.xfrac_std), self.xfrac) * size)
        return warp

    def _recolour(self, images: Tensor, draws: Draws) -> Tensor:
        zeros = images.new_zeros(images.shape[0])
        coloured = images.shape[1] > 1
        offset = draws.gate(draws.normal(std=self.brightness_std), self.brightness) if self.brightness else zeros
        contrast = draws.gate(draws.normal(std=self.contrast_std), self.contrast) if self.contrast else zeros
        flip = draws.gate(draws.choice(2), self.lumaflip) if self.lumaflip else zeros
        hue = draws.gate(draws.signed(bound=math.pi * self.hue_max), self.hue) if self.hue and coloured else zeros
        saturates = self.saturation and coloured
        saturation = draws.gate(draws.normal(std=self.saturation_std), self.saturation) if saturates else zeros
        return recolour(images, offset, contrast.exp2() * (1 - 2 * flip), (contrast + saturation).exp2(), hue)

    def _filter_bands(self, images: Tensor, draws: Draws) -> Tensor:
        """Amplify or damp each octave, and keep the expected power."""
        halo = self.Hz_fbank.shape[1] // 2
        if min(images.shape[2:]) <= halo:
            raise ValueError(f"imgfilter needs images of more than {halo} pixels a side, got {list(images.shape[2:])}")
        octaves = [
            draws.gate(draws.normal() * (self.imgfilter_std if strength else 0), self.imgfilter * strength)
            for strength in self.imgfilter_bands
        ]
        gains = torch.stack(octaves, dim=1).exp2()
        power = constant(_BAND_POWER, dtype=gains.dtype, device=gains.device)
        gains = gains * (1 + power * (gains * gains - 1)).prod(1, keepdim=True).rsqrt()
        taps = (gains @ self.Hz_fbank.to(gains.dtype)).repeat_interleave(images.shape[1], dim=0)

        planes = F.pad(images.flatten(0, 1)[None], [halo] * 4, mode="reflect")
        for kernel in (taps[:, None, None, :], taps[:, None, :, None]):
            planes = conv2d_gradfix.conv2d(planes, kernel, groups=len(taps))
        return planes.reshape(images.shape)

    def _cut_out(self, images: Tensor, draws: Draws) -> Tensor:
        radius = draws.chance(self.cutout * self.p)[:, None] * (self.cutout_size / 2)
        columns, rows = (
            ((torch.arange(length, device=images.device) + 0.5) / length - centre[:, None]).abs() < radius
            for length, centre in zip(images.shape[:1:-1], draws.unit(2).unbind(1), strict=True)
        )
        return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], 0)
