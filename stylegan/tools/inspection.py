"""Capturing and displaying the activations of a generator's layers."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from torch import Tensor

from stylegan._protocol import Generator
from stylegan.images import to_pixels
from stylegan.tools.spectra import power_spectrum

_DECIBELS = 50


@contextlib.contextmanager
def watching(G: Generator, only: str | None = None) -> Iterator[dict[str, Tensor]]:
    """Yield a dictionary that collects each synthesis layer's CHW output for the first image of a batch.

    The layers are in the order in which they finish. One with two outputs has `:0` and `:1` after its name, and a
    vector becomes an image of one row. With `only`, the other layers are listed with empty tensors.
    """
    outputs: dict[str, Tensor] = {}

    def keep(name: str, result: Any) -> None:
        if isinstance(result, tuple):
            for index, part in enumerate(result):
                keep(f"{name}:{index}", part)
        elif isinstance(result, Tensor) and result.ndim in (2, 4):
            planes = result[0] if result.ndim == 4 else result[None, :1]
            outputs[name] = planes.detach() if only in (None, name) else planes.new_empty(0)

    with contextlib.ExitStack() as hooks:
        for name, layer in G.synthesis.named_modules():
            if name:
                hooks.enter_context(layer.register_forward_hook(lambda _, __, result, name=name: keep(name, result)))
        yield outputs


def show_channels(planes: Tensor, gain_db: float = 0, normalise: bool = False) -> np.ndarray:
    """Convert CHW activations to HWC pixels in which grey is zero. `normalise` scales each channel's peak to 1."""
    planes = planes.float()
    if normalise:
        planes = planes / planes.abs().amax((1, 2), keepdim=True).clamp(min=1e-8)
    return to_pixels(planes[None] * 10 ** (gain_db / 20))[0]


def show_spectrum(planes: Tensor) -> np.ndarray:
    """Render the channels' mean power spectrum as RGB pixels, centred, from 50 dB below its mean to 50 dB above."""
    power = torch.fft.fftshift(power_spectrum(planes.cpu().double()))
    levels = 10 * torch.log10(power / power.mean().clamp(min=1e-30))
    return colormaps["viridis"]((levels.clamp(min=-_DECIBELS) / (2 * _DECIBELS) + 0.5).numpy(), bytes=True)[:, :, :3]


def describe_activations(planes: Tensor) -> str:
    values = planes.float()
    shape, dtype = " x ".join(map(str, planes.shape)), str(planes.dtype).removeprefix("torch.")
    return f"{shape}, {dtype}. Mean {values.mean():.3g}, deviation {values.std():.3g}, peak {values.abs().max():.3g}"
