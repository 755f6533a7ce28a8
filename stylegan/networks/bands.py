"""StyleGAN3's signal processing: the frequency band of each layer, and the filters that keep to it.

Frequencies are in cycles per image width. Sections are those of Karras et al. 2021, "Alias-Free Generative Adversarial
Networks".
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stylegan._limits import check_layers

_MAX_TAPS = 1024  # The published networks have 24. A file can ask for any number.


class Band(NamedTuple):
    """The feature maps that one layer puts out."""

    channels: int
    size: int
    sampling_rate: int
    cutoff: float
    half_width: float

    def as_keywords(self, prefix: str) -> dict[str, float]:
        return {prefix + name: value for name, value in self._asdict().items()}


def plan_bands(
    resolution: int,
    *,
    num_layers: int,
    num_critical: int,
    first_cutoff: float,
    first_stopband: float,
    last_stopband_rel: float,
    margin_size: int,
    channel_base: int,
    channel_max: int,
) -> list[Band]:
    """A band for each layer (section 3.2, flexible layer specifications).

    Cutoff and stopband rise geometrically until the cutoff is the image's Nyquist frequency, and stay there for the
    `num_critical` layers that remain and for the output layer, which comes last.
    """
    if not 0 <= num_critical < num_layers:
        raise ValueError(f"num_layers={num_layers} must exceed num_critical={num_critical}")
    nyquist = resolution / 2
    bands = []
    for index in range(num_layers + 1):
        progress = min(index / (num_layers - num_critical), 1)
        cutoff = first_cutoff * (nyquist / first_cutoff) ** progress
        stopband = first_stopband * (nyquist * last_stopband_rel / first_stopband) ** progress
        rate = 2 ** math.ceil(math.log2(min(2 * stopband, resolution)))
        size = resolution if index >= num_layers - 1 else rate + 2 * margin_size
        channels = round(min(channel_base / 2 / cutoff, channel_max))
        if channels < 1:
            raise ValueError(f"channel_base={channel_base} leaves no channels at {resolution} px; raise it")
        check_layers(num_layers, channels)
        bands.append(Band(channels, size, rate, cutoff, max(stopband, rate / 2) - cutoff))
    return bands


def design_lowpass_filter(numtaps: int, cutoff: float, width: float, fs: float, radial: bool = False) -> Tensor | None:
    """A Kaiser-windowed low-pass that sums to 1 (appendix C): a sinc [taps] or, if `radial`, a jinc [taps, taps].

    `width` is that of the transition band and `fs` the sampling rate. A single tap is no filter, so `None`.
    """
    if numtaps == 1:
        return None
    if numtaps > _MAX_TAPS:
        raise ValueError(f"a filter of {numtaps} taps is over the limit of {_MAX_TAPS}")
    attenuation_db = 2.285 * (numtaps - 1) * math.pi * width / (fs / 2) + 7.95
    window = np.kaiser(numtaps, _kaiser_beta(attenuation_db))
    phase = 2 * cutoff / fs * (np.arange(numtaps) - (numtaps - 1) / 2)  # In half-cycles of the cutoff.
    taps = np.outer(window, window) * _jinc(np.hypot(*np.ix_(phase, phase))) if radial else window * np.sinc(phase)
    return torch.from_numpy((taps / taps.sum()).astype(np.float32))


def _kaiser_beta(attenuation_db: float) -> float:
    """`scipy.signal.kaiser_beta`, whose module takes most of a second to import."""
    if attenuation_db > 50:
        return 0.1102 * (attenuation_db - 8.7)
    excess = max(attenuation_db - 21, 0)
    return 0.5842 * excess**0.4 + 0.07886 * excess


def _jinc(radius: np.ndarray) -> np.ndarray:
    """2 J1(x) / x at x = pi * radius, written as J0 + J2 so that it is defined at the centre."""
    from scipy.special import jv

    return jv(0, np.pi * radius) + jv(2, np.pi * radius)
