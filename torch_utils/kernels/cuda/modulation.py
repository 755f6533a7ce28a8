"""Launches modulate.cu."""

import math

import torch
from torch import Tensor

from torch_utils.kernels.cuda.launcher import Launch
from torch_utils.kernels.cuda.operands import PACKET_BYTES, arranged, divide_up
from torch_utils.kernels.cuda.variant import Variant
from torch_utils.kernels.layout import as_stored, is_channels_last, least_style, memory_format, packed, real
from torch_utils.kernels.plans import Blank, per_shape

_THREADS, _STEPS = 128, 16  # Not tuned.
_COLUMNS = 8  # Mirrors `kColumns` for channels-last.
_KINDS_OF_SUMS = {"kValue": 0, "kGradient": 3, "kGradientFromOutput": 4}


def modulate(
    x: Tensor,
    scale: Tensor,
    noise: Tensor | None,
    strength: Tensor | None,
    b: Tensor | None,
    styles: Tensor | None,
    *curve: float,
) -> Tensor:
    launch, blank, _ = _plan(x, "kValue", _has_noise_per_image(noise), *curve)
    y, factors = blank.empty(x), [packed(tensor, launch.real) for tensor in (scale, noise, strength, b, styles)]
    launch(arranged(x, blank), None, None, *factors, y, None)
    return y


def modulate_gradient(
    dy: Tensor,
    y: Tensor | None,
    x: Tensor,
    scale: Tensor,
    noise: Tensor | None,
    slope: float,
    gain: float,
    clamp: float,
) -> tuple[Tensor, Tensor]:
    plan = _plan(x, "kGradient", _has_noise_per_image(noise), slope, gain, as_stored(clamp, x.dtype))
    return _run_gradient(*plan, (x, dy, y), (scale, noise, None, None, None))


def modulate_gradient_from_output(
    dy: Tensor,
    y: Tensor,
    scale: Tensor,
    noise: Tensor | None,
    strength: Tensor | None,
    b: Tensor | None,
    styles: Tensor | None,
    *curve: float,
) -> tuple[Tensor, Tensor]:
    plan = _plan(y, "kGradientFromOutput", _has_noise_per_image(noise), *curve)
    return _run_gradient(*plan, (None, dy, y), (scale, noise, strength, b, styles))


def _has_noise_per_image(noise: Tensor | None) -> bool:
    return noise is not None and noise.ndim == 4 and noise.shape[0] > 1


@per_shape
def _plan(
    x: Tensor, mode: str, has_noise_per_image: bool, slope: float, gain: float, clamp: float
) -> tuple[Launch, Blank, Blank]:
    """Return the launch, and the layouts of its images and of its partial sums."""
    images, channels, pixels = *x.shape[:2], x.shape[2] * x.shape[3]
    channels_last = is_channels_last(x)
    count = math.gcd(channels if channels_last else pixels, PACKET_BYTES // x.itemsize)
    block_channels, block_pixels = (_COLUMNS * count, _THREADS // _COLUMNS) if channels_last else (1, _THREADS * count)
    chunks = divide_up(pixels, block_pixels * _STEPS)
    constants = {"count": count, "channels_last": channels_last, "steps": _STEPS, "mode": mode}
    launch = Launch(
        Variant.of("modulate", real(x.dtype), _THREADS, T=x.dtype, **constants),
        x.device,
        images * divide_up(channels, block_channels) * chunks,
        pixels=pixels,
        noise_stride=pixels if has_noise_per_image else 0,
        channels=channels,
        chunks=chunks,
        slope=slope,
        gain=gain,
        clamp=clamp,
        least_style=least_style(x.dtype),
    )
    sums = x.new_empty((images, chunks, _KINDS_OF_SUMS[mode], channels), dtype=launch.real)
    return launch, Blank.of(torch.empty_like(x, memory_format=memory_format(x))), Blank.of(sums.squeeze(1))


def _run_gradient(
    launch: Launch,
    blank: Blank,
    blank_sums: Blank,
    images: tuple[Tensor | None, Tensor, Tensor | None],
    factors: tuple[Tensor | None, ...],
) -> tuple[Tensor, Tensor]:
    dx, sums = blank.empty(images[1]), blank_sums.empty(images[1])
    read = [None if tensor is None else arranged(tensor, blank) for tensor in images]
    launch(*read, *[packed(tensor, launch.real) for tensor in factors], dx, sums)
    return dx, sums if sums.ndim == 3 else sums.sum(1)
