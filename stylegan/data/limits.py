"""Limits, far above real use, that keep a damaged or hostile file from filling the memory or the disk.

The environment variable `STYLEGAN_DATA_LIMITS` multiplies all of them.
"""

import os
from pathlib import Path

from dnnlib.errors import InputError, UserError

_PIXELS = 2**28  # 268 megapixels. The largest phone cameras have 200.
_FILE_BYTES = 2**31
_FREE_BYTES, _RATIO = 2**32, 100  # Any archive may unpack to 4 GiB, and a large one to 100 times its size more.

_VARIABLE = "STYLEGAN_DATA_LIMITS"


def max_pixels() -> int:
    return _PIXELS * _factor()


def check_pixels(size: tuple[int, int], name: str) -> None:
    """Raise `InputError` if an image of this size has too many pixels."""
    if size[0] * size[1] > max_pixels():
        raise too_many_pixels(f"{name} ({size[0]}x{size[1]})")


def too_many_pixels(name: str) -> InputError:
    return _refusal(f"{name} is over the limit of {max_pixels() // 10**6} megapixels. Shrink or remove it")


def check_file(size: int, name: str) -> None:
    """Raise `InputError` if `size` bytes are too many for one image."""
    if size > (limit := _FILE_BYTES * _factor()):
        raise _refusal(f"{name} has {_gib(size)}, over the limit of {_gib(limit)} for one image. Remove it")


def check_unpacked(size: int, archive: Path) -> None:
    """Raise `InputError` if `size` bytes are too many to unpack from this archive."""
    if size > (limit := (_FREE_BYTES + _RATIO * archive.stat().st_size) * _factor()):
        raise _refusal(
            f"{archive} unpacks to at least {_gib(size)}, over the limit of {_gib(limit)} for an archive of its size. "
            "Unpack it yourself and give the folder"
        )


def _refusal(message: str) -> InputError:
    return InputError(f"{message}, or multiply the limits with {_VARIABLE}={10 * _factor()}.")


def _gib(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB"


def _factor() -> int:
    text = os.environ.get(_VARIABLE) or "1"
    if not text.isdecimal() or int(text) < 1:
        raise UserError(f"{_VARIABLE} is {text!r}. It multiplies the limits, so set it to a whole number such as 10.")
    return int(text)
