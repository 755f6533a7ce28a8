"""Rows of CSV files that people will open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable

BYTE_ORDER_MARK = b"\xef\xbb\xbf"
"""A file starts with this, or Excel would not read it as UTF-8."""


def encode_rows(rows: Iterable[Iterable[object]]) -> bytes:
    csv.writer(lines := io.StringIO()).writerows(map(_cell, row) for row in rows)
    return lines.getvalue().encode(errors="backslashreplace")


def _cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
