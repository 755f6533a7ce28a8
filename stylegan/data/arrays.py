"""Interprets arrays as images: which axis is which, and which values are black and white."""

from collections.abc import Sequence

import numpy as np

from stylegan.data.errors import BadPicture

RANGES = {"0..1": (0, 1), "-1..1": (-1, 1), "0..255": (0, 255), "0..65535": (0, 65535)}
UNIT = "0..1"
"""The ambiguous range: a bright image in -1..1 also fits it, and so does a black image in any range."""
OTHER = "other"
"""A header's `value_range` if the values fit none of `RANGES`, and so need a window."""

_MAX_CHANNELS = 4
_OVERSHOOT = 0.15  # Values may exceed a range by this fraction, as they do after resampling.


class OutOfRange(BadPicture):
    """The values fit none of `RANGES`."""


def is_picture(shape: Sequence[int]) -> bool:
    """Whether the shape is HW, HWC or CHW with up to 4 channels, or a batch of one such image."""
    if len(shape) == 4 and shape[0] == 1:
        shape = shape[1:]
    return 0 not in shape and (len(shape) == 2 or (len(shape) == 3 and min(shape[0], shape[2]) <= _MAX_CHANNELS))


def is_stack(shape: Sequence[int]) -> bool:
    """Whether the shape is that of several images along the first axis, and cannot be a single image."""
    return len(shape) > 2 and is_picture(shape[1:]) and not is_picture(shape)


def as_hwc(array: np.ndarray) -> np.ndarray:
    """Return an image as [H, W, C]. Raises `BadPicture` if the array is not one image."""
    if is_stack(array.shape):
        raise BadPicture(f"is a stack of {len(array)} images. Keep stacks unpacked, in a folder of their own")
    if not is_picture(array.shape) or array.dtype.kind not in "biuf":
        raise BadPicture(f"holds {array.dtype} values of shape {list(array.shape)}, which is not an image")
    array = np.atleast_3d(array[0] if array.ndim == 4 else array)
    first, _, last = array.shape
    return array if last <= _MAX_CHANNELS and (last != 4 or first not in (1, 3)) else array.transpose(1, 2, 0)


def value_range(array: np.ndarray) -> str | None:
    """Return the narrowest of `RANGES` that holds the values, or `None` if the dtype implies the range."""
    if array.dtype.kind == "b" or (array.dtype.kind == "u" and array.itemsize <= 2):
        return None
    least, most = float(array.min()), float(array.max())
    check_finite(np.array([least, most]))
    is_float = array.dtype.kind == "f"
    for name in RANGES if is_float else ("0..255", "0..65535"):
        low, high = RANGES[name]
        slack = _OVERSHOOT * is_float
        if low - slack * min(high - low, abs(most)) <= least and most <= high * (1 + 2 * slack):
            return name
    raise OutOfRange(
        f"has values from {least:g} to {most:g}. Say which are black and white with --window=LO,HI or --window=auto"
    )


def range_to_scale(array: np.ndarray, usual_range: str) -> str:
    """Return the name of the range to scale from. The dataset's `usual_range` settles ambiguous cases."""
    name = value_range(array) or "0..65535"
    return usual_range if name == UNIT or (name, usual_range) == ("0..255", "0..65535") else name


def check_finite(array: np.ndarray) -> None:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise BadPicture("has values that are NaN or infinite. Replace them")


def to_bytes(array: np.ndarray, usual_range: str) -> tuple[np.ndarray, str | None]:
    """Return the values as uint8, and the range that they were scaled from, if any.

    `usual_range` is the range of the rest of the dataset, which settles ambiguous cases.
    """
    if array.dtype.kind == "b":
        return array * np.uint8(255), None
    if array.dtype == np.uint8:
        return array, None
    low, high = RANGES[name := range_to_scale(array, usual_range)]
    return ((array.astype(np.float32) - low) * (255 / (high - low))).round().clip(0, 255).astype(np.uint8), name
