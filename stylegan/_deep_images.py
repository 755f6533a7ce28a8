"""Generated images in the units of the data that the generator learned, and files that can hold those."""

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

_MOST = 2**16 - 1


def value_range(G: Any) -> Window:
    """The values that black and white had in the data."""
    low, high = getattr(G, "value_range", None) or (0, 255)
    return low, high


def own_window(G: Any) -> Window | None:
    """The generator's range, unless it is one of those that any picture is scaled from by its own values."""
    return None if (window := value_range(G)) in RANGES.values() else window


def to_units(images: Tensor, window: Window) -> np.ndarray:
    """NCHW values in [-1, 1] as NHWC float32 within `window`. Opacity goes from 0 to 1."""
    shares = ((images.float() + 1) / 2).clamp(0, 1).movedim(1, -1).cpu().numpy()
    low, span = _ends(window, shares.shape[-1])
    return (low + shares * span).astype(np.float32)


def to_bytes(values: np.ndarray, window: Window) -> np.ndarray:
    return (_shares(values, window) * 255).round().astype(np.uint8)


def fits_png16(window: Window) -> bool:
    """Whether whole numbers of 16 bits hold these units, with more levels than 8 bits have."""
    return window[0] >= 0 and window[1] <= _MOST and window[1] - window[0] > 255


def save_png16(
    values: np.ndarray, window: Window, path: str | os.PathLike[str], record: Mapping[str, str] | None = None
) -> None:
    """HWC values as they are if they fit, and else with `window` stretched over all 16 bits."""
    import png

    height, width, channels = values.shape
    levels = _shares(values, window) * _MOST
    if fits_png16(window):
        levels[:, :, :3] = values[:, :, :3]
    rows = levels.round().astype(">u2").reshape(height, -1).view(np.uint8)
    writer = png.Writer(width, height, greyscale=channels < 3, alpha=channels in (2, 4), bitdepth=16)
    writer.write_packed(encoded := io.BytesIO(), map(bytes, rows))
    header, *data = png.Reader(bytes=encoded.getvalue()).chunks()
    with atomic_write(path) as file:
        png.write_chunks(file, [header, *(chunk[:2] for chunk in _text_chunks(record or {}).chunks), *data])


def save_npy(values: np.ndarray, path: str | os.PathLike[str]) -> None:
    """A grey image has no axis of channels."""
    with atomic_write(path) as file:
        np.save(file, values[:, :, 0] if values.shape[2] == 1 else values)


def _shares(values: np.ndarray, window: Window) -> np.ndarray:
    low, span = _ends(window, values.shape[-1])
    return ((values - low) / span).clip(0, 1)


def _ends(window: Window, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's lowest value, and its span."""
    low, high = np.array([window] * 3 + [(0, 1)] if channels == 4 else [window], float).T
    return low, high - low
