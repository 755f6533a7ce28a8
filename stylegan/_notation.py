"""Parsers for the numbers, ranges and edits in flags and keyframe files. They raise `ValueError`."""

import itertools
import math
import re
from collections.abc import Iterable

from dnnlib._paths import usual_path
from stylegan import _limits
from stylegan.choices import DIRECTION_METHODS


def parse_range(s: str | list[int]) -> list[int]:
    """Parse `'0,1,4-6'` into `[0, 1, 4, 5, 6]`."""
    if isinstance(s, list):
        return s
    ranges = parse_ranges(s)
    if (count := count_of(ranges)) > _limits.LISTED:
        raise ValueError(f"{_limits.over(f'A list of {count:,} numbers', _limits.LISTED)}. Give a shorter range.")
    return list(itertools.chain.from_iterable(ranges))


def parse_ranges(s: str | list[int]) -> list[range]:
    """Parse `'0,4-6'` into `[range(0, 1), range(4, 7)]`, so that long ranges take no memory."""
    if isinstance(s, list):
        return [range(number, number + 1) for number in s]
    ranges = []
    for part in s.split(","):
        match = re.fullmatch(r"\s*([0-9]+)(?:-([0-9]+))?\s*", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= _limits.SEED:
            raise ValueError(f"{part!r} is neither a number from 0 to {_limits.SEED} nor a rising range. Try 0,1,4-6.")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return ranges


def count_of(ranges: Iterable[range]) -> int:
    return sum(map(len, ranges))


def parse_number(s: str | float) -> float:
    if not math.isfinite(number := float(s)):
        raise ValueError(f"{s} is not a finite number.")
    check_number(number, s)
    return number


def check_number(number: float, written: object, limit: float = _limits.NUMBER) -> None:
    if abs(number) > limit:
        raise ValueError(f"{_limits.over(str(written), limit)}. Give a smaller number.")


def parse_edit(s: str) -> tuple[str, int, float, list[int] | None]:
    """Parse `'pca3:-2:0-4'` into the fields of `stylegan.Edit`. In `'smile.npy:2'`, the path becomes the method."""
    if match := re.fullmatch(r"""(.+\.(?:npy|npz|pt|pth)["']?):([^:]+)(?::([^:]+))?""", s.strip(), re.IGNORECASE):
        return usual_path(match[1]), 0, parse_number(match[2]), parse_range(match[3]) if match[3] else None
    if not (match := re.fullmatch(rf"({'|'.join(DIRECTION_METHODS)})([0-9]+):([^:]+)(?::(.+))?", s.strip())):
        raise ValueError(f"{s!r} is not an edit. Try pca0:2, smile.npy:2, or sefa3:-1.5:0-4 for some styles only.")
    check_number(int(match[2]), match[2])
    return match[1], int(match[2]), parse_number(match[3]), parse_range(match[4]) if match[4] else None
