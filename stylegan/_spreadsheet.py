"""Rows of CSV files that people will open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable

BYTE_ORDER_MARK = b"\xef\xbb\xbf"
"""Excel reads a CSV file as UTF-8 only if it starts with these bytes."""


def encode_rows(rows: Iterable[Iterable[object]]) -> bytes:
    csv.writer(lines := io.StringIO()).writerows(map(_cell, row) for row in rows)
    return lines.getvalue().encode(errors="backslashreplace")


def _cell(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
