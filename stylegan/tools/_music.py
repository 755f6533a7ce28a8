"""The loudness and onsets of audio in three frequency bands, which control the coarse, middle and fine styles."""

import math
import os
from typing import NamedTuple

import numpy as np
from scipy import signal

from stylegan.formats._audio_file import audio_frames

_SAMPLE_RATE = 22050
_BANDS = (("lowpass", 200), ("bandpass", (200, 2000)), ("highpass", 2000))  # In Hz.
_WINDOW_SEC = 0.05  # Loudness is averaged over at least this time, which is one period of the lowest bass.
_FADE_SEC = 0.15  # The time constant of an onset's exponential decay.
_QUIETEST_BAND = 0.03  # Bands below this fraction of the loudest band's amplitude are not normalised to full scale.
_SILENCE = 1e-4
_MIN_ONSET = 0.1  # Smaller rises in loudness occur by chance in a steady sound.


class Music(NamedTuple):
    """Both arrays are [frames, 3], for bass, middle and treble, with values from 0 to 1."""

    loudness: np.ndarray
    onsets: np.ndarray


def analyse_audio(path: str | os.PathLike[str], fps: float) -> Music:
    samples = np.concatenate([frame.to_ndarray()[0] for frame in audio_frames(path, "flt", "mono", _SAMPLE_RATE)])
    times = np.arange(math.ceil(len(samples) / _SAMPLE_RATE * fps)) / fps
    window = max(_WINDOW_SEC, 1 / fps)
    edges = np.round((times + window * np.array([[-1], [0], [1]])) * _SAMPLE_RATE).astype(int).clip(0, len(samples))

    def amplitudes(kind: str, cutoff: object) -> np.ndarray:
        """Return one band's RMS amplitude in the windows before and after each frame, as [2, frames]."""
        band = signal.sosfilt(signal.butter(6, cutoff, kind, fs=_SAMPLE_RATE, output="sos"), np.nan_to_num(samples))
        return np.sqrt(np.diff(np.append(0, np.cumsum(band**2))[edges], axis=0) / (window * _SAMPLE_RATE))

    before, after = np.stack([amplitudes(*band) for band in _BANDS], axis=2)
    full_scale = np.quantile(after, 0.98, axis=0)
    full_scale = np.maximum(np.maximum(full_scale, after.max(0) / 2), max(_QUIETEST_BAND * full_scale.max(), _SILENCE))
    onsets = (((after - before) / full_scale - _MIN_ONSET) / (1 - _MIN_ONSET)).clip(0, 1)
    for frame in range(1, len(onsets)):
        onsets[frame] = np.maximum(onsets[frame], onsets[frame - 1] * math.exp(-1 / (fps * _FADE_SEC)))
    return Music((after / full_scale).clip(0, 1), onsets)


def band_of_each_style(num_ws: int) -> np.ndarray:
    """Assign the first third of the styles to the bass, the second to the middle, and the last to the treble."""
    return ((np.arange(num_ws) + 0.5) * len(_BANDS) / num_ws).astype(int)
