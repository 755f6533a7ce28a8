"""The loudness and onsets of a sound in three bands, which move the coarse, the middle and the fine styles."""

import math
import os
from typing import NamedTuple

import numpy as np
from scipy import signal

from stylegan.formats._audio_file import audio_frames

_RATE = 22050
_BANDS = (("lowpass", 200), ("bandpass", (200, 2000)), ("highpass", 2000))  # In Hz.
_WINDOW_SEC = 0.05  # Loudness is averaged over at least this long, which is a whole wave of the deepest bass.
_FADE_SEC = 0.15  # In which an onset's push falls to a third.
_QUIETEST_BAND = 0.03  # Of the loudest one's amplitude. A band below that is not amplified to its level.
_SILENCE = 1e-4
_FLUTTER = 0.1  # The rise in loudness that a steady sound shows by chance.


class Music(NamedTuple):
    """Both are [frames, 3], for bass, middle and treble, and go from 0 to 1."""

    loudness: np.ndarray
    onsets: np.ndarray


def listen(path: str | os.PathLike[str], fps: float) -> Music:
    samples = np.concatenate([frame.to_ndarray()[0] for frame in audio_frames(path, "flt", "mono", _RATE)])
    moments = np.arange(math.ceil(len(samples) / _RATE * fps)) / fps
    window = max(_WINDOW_SEC, 1 / fps)
    edges = np.round((moments + window * np.array([[-1], [0], [1]])) * _RATE).astype(int).clip(0, len(samples))

    def amplitudes(kind: str, cutoff: object) -> np.ndarray:
        """In the windows before and after each frame's moment."""
        band = signal.sosfilt(signal.butter(6, cutoff, kind, fs=_RATE, output="sos"), np.nan_to_num(samples))
        return np.sqrt(np.diff(np.append(0, np.cumsum(band**2))[edges], axis=0) / (window * _RATE))

    before, after = np.stack([amplitudes(*band) for band in _BANDS], axis=2)
    loud = np.quantile(after, 0.98, axis=0)
    loud = np.maximum(np.maximum(loud, after.max(0) / 2), max(_QUIETEST_BAND * loud.max(), _SILENCE))
    onsets = (((after - before) / loud - _FLUTTER) / (1 - _FLUTTER)).clip(0, 1)
    for frame in range(1, len(onsets)):
        onsets[frame] = np.maximum(onsets[frame], onsets[frame - 1] * math.exp(-1 / (fps * _FADE_SEC)))
    return Music((after / loud).clip(0, 1), onsets)


def band_of_each_style(num_ws: int) -> np.ndarray:
    """The styles are shared out in thirds."""
    return ((np.arange(num_ws) + 0.5) * len(_BANDS) / num_ws).astype(int)
