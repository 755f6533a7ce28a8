"""The window of an image with more than 8 bits: the range of its values that is mapped from black to white."""

import contextlib
import math
from typing import Any

from dnnlib.errors import UserError

AUTO = "auto"
DEMAND = "auto, or the values of black and of white with the lower first, such as 0,4095"

Window = tuple[float, float]


def as_window(value: Any) -> Window:
    """Parse a window from `"LO,HI"` or from a pair of numbers."""
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        low, high = map(float, value.split(",") if isinstance(value, str) else value)
        if low < high and math.isfinite(high - low):
            return low, high
    raise UserError(f"--window must be {DEMAND}, not {value!r}.")


def window_text(window: Window) -> str:
    return ",".join(f"{edge:.15g}" for edge in window)
