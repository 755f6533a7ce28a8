"""Equivariance: whether moving StyleGAN3's input moves its image in the same way (Karras et al. 2021, appendix E).

Each operator returns the transformed NCHW images, and a mask of the pixels for which the result is valid.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dnnlib.errors import UserError
from metrics import sharding
from metrics.options import MetricOptions
from metrics.path_length import redraw_noise
from stylegan._shapes import image_size, size_text
from stylegan.tools.sampling import can_move, make_transform
from torch_utils.ops.upfirdn2d import filter2d, upsample2d

_BATCH, _MAX_SHIFT = 4, 1 / 8
_LOBES, _DESIGN_REACH, _OVERSAMPLING = 3, 64, 4


class NotAliasFree(UserError, ValueError):
    """Equivariance was requested for a generator that is not a StyleGAN3."""


def equivariance(opts: MetricOptions, count: int, motion: str) -> float:
    """Return the PSNR in dB under a `motion`: `whole` or `fractional` pixel shifts, or `rotation`."""
    G = opts.G
    if not can_move(G):
        raise NotAliasFree("Only StyleGAN3 can translate and rotate, as this metric requires. Choose another metric.")

    size = image_size(G)

    def errors(items: range) -> tuple[float, float]:
        ws = G.mapping(opts.draw_latents(len(items)), opts.draw_labels(len(items)))
        redraw_noise(G)

        def synthesize(shift: tuple[float, float] = (0, 0), angle: float = 0) -> Tensor:
            G.synthesis.input.transform.copy_(
                torch.from_numpy(np.linalg.inv(make_transform(shift, math.degrees(angle))))
            )
            return G.synthesis(ws, noise_mode="const", force_fp32=True, **opts.G_kwargs)

        u, v = (2 * torch.rand(2) - 1).tolist()
        if motion == "rotation":
            expected, expected_mask = rotate(synthesize(), math.pi * u)
            actual, actual_mask = blur_as_if_rotated(synthesize(angle=math.pi * u), math.pi * u)
            mask = expected_mask * actual_mask
        else:
            x, y = u * _MAX_SHIFT, v * _MAX_SHIFT
            if motion == "whole":
                x, y = (round(share * G.img_resolution) / G.img_resolution for share in (x, y))
            shares = x * G.img_resolution / size[0], y * G.img_resolution / size[1]
            (expected, mask), actual = translate(synthesize(), *shares, whole=motion == "whole"), synthesize((x, y))
        return float(((expected - actual).square() * mask).cpu().double().sum()), float(mask.cpu().double().sum())

    squared, pixels = np.sum(list(sharding.batches(opts, errors, count, _BATCH, "Motions")), axis=0)
    if not pixels:
        raise UserError(f"At {size_text(size)} the filters' borders leave no pixel to compare. Choose another metric.")
    opts.facts["num_gen"] = count
    return 10 * math.log10(2**2 * pixels / squared) if squared else math.inf


def translate(images: Tensor, x: float, y: float, whole: bool = False) -> tuple[Tensor, Tensor]:
    """Shift right and down by fractions of the image size, with Lanczos interpolation or by `whole` pixels."""
    (down, valid_rows), (right, valid_columns) = (
        _shift_matrix(length, share * length, whole) for length, share in zip(images.shape[2:], (y, x), strict=True)
    )
    mask = (valid_rows[:, None] & valid_columns).to(images).expand_as(images)
    return down.to(images) @ images @ right.to(images).T, mask


def _shift_matrix(length: int, shift: float, whole: bool) -> tuple[Tensor, Tensor]:
    """Return the matrix [length, length] that shifts a line, and which of its outputs have all their taps."""
    steps = torch.arange(1) if whole else torch.arange(1 - _LOBES, _LOBES + 1)
    start = round(shift) if whole else math.floor(shift)
    taps = torch.ones(1) if whole else _lanczos(steps - (shift - start))
    sources = torch.arange(length)[:, None] - start - steps
    hits = sources[:, :, None] == torch.arange(length)
    return (hits * (taps / taps.sum())[:, None]).sum(1), hits.any(2).all(1)


def _lanczos(x: Tensor) -> Tensor:
    return torch.sinc(x) * torch.sinc(x / _LOBES)


def band_limit(angle: float, up: int) -> Tensor:
    """Design a filter, at `up` times the sampling rate, for the band shared by an upright and a rotated pixel grid."""
    axis = torch.arange(1 - _DESIGN_REACH * up, _DESIGN_REACH * up, dtype=torch.float64) / up
    y, x = torch.meshgrid(axis, axis, indexing="ij")
    turned = math.cos(angle) * x + math.sin(angle) * y, math.cos(angle) * y - math.sin(angle) * x
    taps = torch.ones_like(x)
    for profile in (torch.sinc, lambda at: torch.sinc(at / _LOBES) * (at.abs() < _LOBES)):
        upright, other = (torch.fft.rfft2(torch.fft.ifftshift(profile(u) * profile(v))) for u, v in ((x, y), turned))
        taps *= torch.fft.fftshift(torch.fft.irfft2(upright * other, x.shape))
    border = (_DESIGN_REACH - 2 * _LOBES) * up
    taps = taps[border:-border, border:-border].clone()
    for row in range(up):
        for column in range(up):
            taps[row::up, column::up] /= taps[row::up, column::up].sum() * up**2
    return taps.float()


def rotate(images: Tensor, angle: float) -> tuple[Tensor, Tensor]:
    """Rotate images anticlockwise by `angle` radians."""
    taps = band_limit(angle, _OVERSAMPLING).to(images.device)
    fine = upsample2d(images, taps, up=_OVERSAMPLING, padding=len(taps) // 2)
    y, x = torch.meshgrid(*(torch.arange(length) - (length - 1) / 2 for length in images.shape[2:]), indexing="ij")
    sources = torch.stack([math.cos(angle) * x - math.sin(angle) * y, math.sin(angle) * x + math.cos(angle) * y], -1)
    grid = (_OVERSAMPLING * sources + 0.5) * 2 / torch.tensor(fine.shape[:1:-1])
    grid = grid.to(images).expand(len(images), -1, -1, -1)
    mask = F.grid_sample(_interior(fine, len(taps)), grid, mode="nearest", align_corners=False)
    return F.grid_sample(fine, grid, align_corners=False), mask


def blur_as_if_rotated(images: Tensor, angle: float) -> tuple[Tensor, Tensor]:
    """Remove from images that were generated rotated the frequencies that `rotate` would have removed."""
    taps = band_limit(-angle, 1).to(images.device)
    return filter2d(images, taps), _interior(images, len(taps) // 2)


def _interior(images: Tensor, border: int) -> Tensor:
    mask = torch.zeros_like(images)
    mask[:, :, border:-border, border:-border] = 1
    return mask
