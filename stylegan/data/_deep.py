"""Decodes images with more than 8 bits per channel, and applies windows.

A window is the pair of stored values that are mapped to black and white, as in medical imaging.
"""

import math
import re
import sys
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from stylegan._shapes import Size
from stylegan._window import Window
from stylegan.data import arrays, colour
from stylegan.data.recipe import Box, Recipe

GREY_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # As in Pillow.
_SIXTEEN_BITS = re.compile(r"(?<=;16)[BLN]$")
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_TAIL = 0.001  # The share of the values that an automatic window cuts off at either end, such as hot pixels.
_SAMPLE_SIDE = 128


class Values(NamedTuple):
    """An image's values as its file stores them, before any scaling."""

    colours: np.ndarray  # [H, W, 1 or 3].
    alpha: np.ndarray | None = None  # [H, W], from 0 to 1.
    is_inverted: bool = False  # The lowest value is white.


def has_deep_colour(image: Image.Image) -> bool:
    """Whether the file has 16-bit colour, which Pillow opens as 8-bit. Call this before loading the image."""
    tiles = getattr(image, "tile", ()) if image.mode in ("RGB", "RGBA") else ()
    return bool(tiles) and all(_SIXTEEN_BITS.search(_raw_mode(tile.args)) for tile in tiles)


def is_deep(picture: Image.Image | np.ndarray) -> bool:
    """Whether the image has more than 8 bits. With a colour profile it does not count, since sRGB gets 8."""
    if isinstance(picture, np.ndarray):
        return picture.dtype not in (np.uint8, np.bool_)
    return picture.mode in GREY_MODES or (has_deep_colour(picture) and not picture.info.get("icc_profile"))


def values_of(picture: Image.Image | np.ndarray, changes: set[str]) -> Values:
    if isinstance(picture, np.ndarray):
        return _split(arrays.as_hwc(picture))
    if has_deep_colour(picture):
        values = _with_low_bytes(picture)
        if getattr(picture, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == 2:
            changes.add("with only their high 8 bits, as their channels are compressed apart with LZW")
    elif picture.mode in GREY_MODES:
        values = np.asarray(picture)
        values = values.astype(np.uint16) if picture.format == "PPM" and picture.mode == "I" else values
    else:
        return _split(np.atleast_3d(np.asarray(colour.to_srgb(picture, changes))))
    found = _split(np.atleast_3d(values))
    if (key := picture.info.get("transparency")) is not None:
        shown = np.atleast_3d(np.asarray(picture))  # The transparent colour is given in the values that Pillow returns.
        found = found._replace(alpha=(shown != key).any(2).astype(np.float32))
    return found._replace(is_inverted=getattr(picture, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0)


def _split(values: np.ndarray) -> Values:
    values = values * np.uint8(255) if values.dtype.kind == "b" else values
    if values.shape[2] % 2:
        return Values(values)
    opaque = np.iinfo(values.dtype).max if values.dtype.kind == "u" else None
    low, high = (0, opaque) if opaque else arrays.RANGES[arrays.value_range(values) or arrays.UNIT]
    return Values(values[:, :, :-1], ((values[:, :, -1].astype(np.float32) - low) / (high - low)).clip(0, 1))


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _with_low_bytes(image: Image.Image) -> np.ndarray:
    """Read 16-bit colour by decoding the file twice.

    Pillow keeps the high byte of each value, and so keeps the low byte when it is told the opposite byte order. The
    libraries that read such files directly are either large or about a hundred times slower.
    """
    file = image.fp  # type: ignore[attr-defined]
    high = np.asarray(image)
    file.seek(0)
    again = Image.open(file, formats=[str(image.format)])
    if (was := _raw_mode(again.tile[0].args)) == "LA;16B":  # Its four bytes can be read at once.
        again.tile = [tile._replace(args="RGBA") for tile in again.tile]
        return np.asarray(again).view(">u2").astype(np.uint16)
    other = _SIXTEEN_BITS.sub(lambda order: _OTHER_BYTE[order[0]], was)
    again.tile = [t._replace(args=(other, *t.args[1:]) if isinstance(t.args, tuple) else other) for t in again.tile]
    return high.astype(np.uint16) << 8 | np.asarray(again)


def to_levels(values: Values, window: Window, channels: int, changes: set[str]) -> list[Image.Image]:
    """Apply the window, giving one image of floats from 0 to 255 for each channel. RGBA is premultiplied."""
    low, high = window
    exact = np.result_type(values.colours.dtype, np.float32)
    levels = ((values.colours.astype(exact) - low) * (255 / (high - low))).clip(0, 255).astype(np.float32)
    levels = 255 - levels if values.is_inverted else levels
    if (levels.shape[2] == 1) != (channels == 1):
        changes.add("from colour to grey" if channels == 1 else "from grey to colour")
        levels = (levels @ _LUMA)[:, :, None] if channels == 1 else levels.repeat(3, 2)
    alpha = np.float32(1) if values.alpha is None else values.alpha[:, :, None]
    if channels == 4:
        levels = np.dstack([levels * alpha, np.broadcast_to(255 * alpha, (*levels.shape[:2], 1))])
    elif alpha.min() < 1:
        changes.add("put over white")
        levels = 255 - (255 - levels) * alpha
    return [Image.fromarray(np.ascontiguousarray(plane, np.float32)) for plane in levels.transpose(2, 0, 1)]


def framed(planes: list[Image.Image], box: Box, size: Size, recipe: Recipe) -> np.ndarray:
    """Crop, resize and pad the result of `to_levels` into pixels of `recipe.shape` and `recipe.dtype`."""
    blank = np.atleast_1d(recipe.padding_colour).astype(float)
    blank[:3] *= blank[3] / 255 if len(planes) == 4 else 1
    fills = zip(planes, blank.tolist(), strict=True)
    levels = np.stack([np.asarray(recipe.frame(plane, box, size, fill)) for plane, fill in fills])
    if len(planes) == 4:
        levels[:3] *= 255 / np.maximum(levels[3], 1e-3)
    return (levels.clip(0, 255) * (np.iinfo(recipe.dtype).max / 255)).round().astype(recipe.dtype)


def fitting_window(pictures: Iterable[Values]) -> Window | None:
    """Choose a window that holds nearly all values. It is rounded, so that new images seldom change it."""
    samples = []
    for colours, _, _ in pictures:
        step = math.ceil(max(colours.shape) / _SAMPLE_SIDE)
        samples.append(colours[::step, ::step].astype(np.float64).ravel())
    values = np.concatenate([np.zeros(0), *samples])
    if not len(values := values[np.isfinite(values)]) or values.min() == values.max():
        return None
    low, high = np.quantile(values, [_TAIL, 1 - _TAIL])
    low, high = (low, high) if low < high else (values.min(), values.max())
    digits = 1 - math.floor(math.log10(high - low))
    unit = 10.0**-digits
    return round(math.floor(low / unit) * unit, digits), round(math.ceil(high / unit) * unit, digits)
