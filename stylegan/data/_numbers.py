"""Numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import re
from collections.abc import Sequence

import numpy as np

from dnnlib.errors import InputError

_DECORATION = str.maketrans({"\N{MINUS SIGN}": "-"} | dict.fromkeys(" \xa0\u202f'\N{RIGHT SINGLE QUOTATION MARK}%$€£"))
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?=\D?\d)(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:[eE][+-]?\d{{1,2}})?"
    )
    for mark, group in (".,", ",.")
}


def is_number(cell: str) -> bool:
    return any(_read(cell, mark) is not None for mark in _PATTERNS)


def read_numbers(cells: Sequence[str], lines: Sequence[int], delimiter: str, what: str) -> np.ndarray:
    """Parse a column, whose cells must all use the same decimal mark. `what` names it in messages."""
    point, comma = ([_read(cell, mark) for cell in cells] for mark in ".,")
    if None in point and None in comma:
        likelier = min(point, comma, key=lambda values: values.count(None))
        index = likelier.index(None)
        problem = "has another decimal mark than the rest" if is_number(cells[index]) else "is not a number"
        raise InputError(f"In {what}, {cells[index]!r} on line {lines[index]} {problem}. Correct it.")
    if None in point or None in comma or point == comma:
        return np.array(comma if None in point else point)
    # Only ambiguous numbers such as 1.234 or 1,234 are left. Files with semicolons use a decimal comma, others a point.
    index = next(index for index, (one, other) in enumerate(zip(point, comma, strict=True)) if one != other)
    if ("," in cells[index]) != (delimiter == ";"):
        raise InputError(
            f"In {what}, {cells[index]!r} on line {lines[index]} could be {point[index]:g} or {comma[index]:g}. "
            "Save the column without separators for thousands, and with other than three decimals."
        )
    return np.array(comma if delimiter == ";" else point)


def _read(cell: str, mark: str) -> float | None:
    if not _PATTERNS[mark].fullmatch(bare := cell.translate(_DECORATION)):
        return None
    return float(bare.replace("," if mark == "." else ".", "").replace(",", "."))
