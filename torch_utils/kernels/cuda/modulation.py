"""Launches modulate.cu."""

import functools
import math

import torch
from torch import Tensor

from torch_utils.kernels.cuda import launcher
from torch_utils.kernels.cuda.operands import PACKET_BYTES, aligned, divide_up
from torch_utils.kernels.cuda.variant import Variant
from torch_utils.kernels.layout import as_stored, is_channels_last, like, memory_format, packed, real

_THREADS, _STEPS = 128, 16  # Not tuned.
_COLUMNS = 8  # Mirrors `kColumns` for channels-last.


def modulate(
    x: Tensor, scale: Tensor, noise: Tensor | None, strength: Tensor | None, b: Tensor | None, *curve: float
) -> Tensor:
    return _run(x, scale, noise, curve, strength=packed(strength, real(x.dtype)), bias=packed(b, real(x.dtype)))[0]


def modulate_gradient(
    dy: Tensor, y: Tensor | None, x: Tensor, scale: Tensor, noise: Tensor | None, *curve: float
) -> tuple[Tensor, Tensor]:
    dx, sums = _run(x, scale, noise, (*curve[:2], as_stored(curve[2], x.dtype)), dy=dy, y=y)
    return dx, sums[:, 0] if sums.shape[1] == 1 else sums.sum(1)


@functools.cache
def _variant(dtype: torch.dtype, count: int, channels_last: bool, gradient: bool) -> Variant:
    constants = {"count": count, "channels_last": channels_last, "steps": _STEPS, "gradient": gradient}
    return Variant.of("modulate", real(dtype), _THREADS, T=dtype, **constants)


def _run(
    x: Tensor,
    scale: Tensor,
    noise: Tensor | None,
    curve: tuple[float, ...],
    *,
    strength: Tensor | None = None,
    bias: Tensor | None = None,
    dy: Tensor | None = None,
    y: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    out = torch.empty_like(x, memory_format=memory_format(x))
    images, channels, pixels = *x.shape[:2], x.shape[2] * x.shape[3]
    channels_last = is_channels_last(x)
    count = math.gcd(channels if channels_last else pixels, PACKET_BYTES // x.itemsize)
    block_channels, block_pixels = (_COLUMNS * count, _THREADS // _COLUMNS) if channels_last else (1, _THREADS * count)
    chunks = divide_up(pixels, block_pixels * _STEPS)
    sums = x.new_empty((0 if dy is None else images, chunks, 3, channels), dtype=real(x.dtype))
    launcher.launch(
        _variant(x.dtype, count, channels_last, dy is not None),
        x.device,
        images * divide_up(channels, block_channels) * chunks,
        **{name: None if t is None else aligned(like(t, out)) for name, t in (("x", x), ("dy", dy), ("y", y))},
        scale=packed(scale, sums.dtype),
        noise=packed(noise, sums.dtype),
        strength=strength,
        bias=bias,
        out=out,
        sums=sums,
        pixels=pixels,
        noise_stride=0 if noise is None or noise.numel() == pixels else pixels,
        channels=channels,
        chunks=chunks,
        **dict(zip(("slope", "gain", "clamp"), curve, strict=True)),
    )
    return out, sums
