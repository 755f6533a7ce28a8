"""Generated images in the units of the training data, such as 0 to 4095, and the file formats that can store them."""

import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from dnnlib.files import atomic_write
from stylegan._window import Window
from stylegan.data.arrays import RANGES
from stylegan.images import _text_chunks

_MAX_UINT16 = 2**16 - 1


def value_range(G: Any) -> Window:
    """Return the data values that the generator's black and white correspond to."""
    low, high = getattr(G, "value_range", None) or (0, 255)
    return low, high


def own_window(G: Any) -> Window | None:
    """Return the generator's value range, or `None` if it is a standard one that follows from an image's data type."""
    return None if (window := value_range(G)) in RANGES.values() else window


def to_units(images: Tensor, window: Window) -> np.ndarray:
    """Convert NCHW values in [-1, 1] to NHWC float32 values in `window`. Alpha goes from 0 to 1."""
    fractions = ((images.float() + 1) / 2).clamp(0, 1).movedim(1, -1).cpu().numpy()
    low, span = _offsets_and_spans(window, fractions.shape[-1])
    return (low + fractions * span).astype(np.float32)


def to_bytes(values: np.ndarray, window: Window) -> np.ndarray:
    return (_to_fractions(values, window) * 255).round().astype(np.uint8)


def fits_png16(window: Window) -> bool:
    """Return whether 16-bit integers can store values in `window` unchanged, with more than 256 levels."""
    return window[0] >= 0 and window[1] <= _MAX_UINT16 and window[1] - window[0] > 255


def save_png16(
    values: np.ndarray, window: Window, path: str | os.PathLike[str], record: Mapping[str, str] | None = None
) -> None:
    """Save HWC values as a 16-bit PNG: unchanged if they fit, and otherwise with `window` scaled to the full range."""
    import png

    height, width, channels = values.shape
    levels = _to_fractions(values, window) * _MAX_UINT16
    if fits_png16(window):
        levels[:, :, :3] = values[:, :, :3]
    rows = levels.round().astype(">u2").reshape(height, -1).view(np.uint8)
    writer = png.Writer(width, height, greyscale=channels < 3, alpha=channels in (2, 4), bitdepth=16)
    writer.write_packed(encoded := io.BytesIO(), map(bytes, rows))
    header, *data = png.Reader(bytes=encoded.getvalue()).chunks()
    with atomic_write(path) as file:
        png.write_chunks(file, [header, *(chunk[:2] for chunk in _text_chunks(record or {}).chunks), *data])


def save_npy(values: np.ndarray, path: str | os.PathLike[str]) -> None:
    """Save HWC values as an .npy file. A greyscale image is saved without a channel axis."""
    with atomic_write(path) as file:
        np.save(file, values[:, :, 0] if values.shape[2] == 1 else values)


def _to_fractions(values: np.ndarray, window: Window) -> np.ndarray:
    low, span = _offsets_and_spans(window, values.shape[-1])
    return ((values - low) / span).clip(0, 1)


def _offsets_and_spans(window: Window, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest value and the width of the range of each channel."""
    low, high = np.array([window] * 3 + [(0, 1)] if channels == 4 else [window], float).T
    return low, high - low
