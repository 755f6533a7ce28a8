"""Parses a table of labels, and finds its delimiter, its header row and the column that names the files."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from dnnlib import text
from dnnlib.errors import InputError
from dnnlib.notices import some_of
from stylegan._attributes import folded
from stylegan.data._label_paths import stem
from stylegan.data._numbers import is_number
from stylegan.data.codecs import is_picture, suffix_of
from stylegan.data.labels import Unlabelled

SUFFIXES = (".csv", ".tsv", ".jsonl")

_DELIMITERS = ",;\t|"
_FILE_HEADING = re.compile(r"(file|path|image|img|picture|photo)([ _-]?(name|path|file|id))?")
_SAMPLE_ROWS = 2000

Rows = list[tuple[int, list[str]]]
"""The line number and the cells of each row."""


class Table(NamedTuple):
    headings: list[str]
    file_column: int
    rows: Rows  # Only the rows that name a file, each with one cell for each heading.
    delimiter: str


def check_is_text(data: bytes, where: str) -> None:
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{where} is a spreadsheet in its own format. Save it as CSV UTF-8.")


def read_table(data: bytes, names: Sequence[str], where: str) -> Table:
    """Parse a CSV, TSV or JSON Lines file. The images' `names` identify the column of files."""
    check_is_text(data, where)
    contents, stems = text.decode(data, where), set(map(stem, names))
    if suffix_of(where) in (".jsonl", ".ndjson"):
        delimiter, rows = "", _json_rows(contents, where)
    else:
        samples = {delimiter: _csv_rows(contents[: 2**18], delimiter, None) for delimiter in _DELIMITERS}
        delimiter = max(samples, key=lambda delimiter: _delimiter_score(samples[delimiter], stems))
        rows = _csv_rows(contents, delimiter, where)
    if not rows or not rows[0][1]:
        raise Unlabelled(f"{where} is empty. Give it a row for each image.")
    scores = _file_scores(rows, stems)
    if not any(scores):
        first = some_of([repr(delimiter.join(cells) or cells) for _, cells in rows[:3]])
        raise Unlabelled(
            f"No column of {where} names the images, such as {names[0]}. It begins {first}. Add a column of file names."
        )
    column = _file_column(rows, scores, stems, where)
    headings, rows = _split_header(rows, column, stems) if delimiter else (rows[0][1], rows[1:])
    rows = [(line, cells) for line, cells in rows if _cell(cells, column)]
    for line, cells in rows:
        if any(cells[len(headings) :]):
            raise InputError(
                f"Line {line} of {where} has more cells than the header: {delimiter.join(cells)}. Put quotes around a "
                f"value that holds a {delimiter!r}, or give the column a heading."
            )
    body = [(line, (cells + [""] * len(headings))[: len(headings)]) for line, cells in rows if cells != headings]
    return Table(headings, column, body, delimiter)


def _csv_rows(contents: str, delimiter: str, where: str | None) -> Rows:
    """Return the rows that are not empty. Without `where`, a syntax error only ends the list early."""
    reader = csv.reader(io.StringIO(contents, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                rows.append((reader.line_num, cells))
    except csv.Error as error:
        if where:
            raise InputError(f"Cannot read line {reader.line_num} of {where}: {error}. Check its quotes.") from error
    return rows


def _json_rows(contents: str, where: str) -> Rows:
    """Convert JSON Lines into rows, of which the first is the header. A list of numbers becomes several columns."""
    records: list[tuple[int, dict[str, Any]]] = []
    for line, written in enumerate(io.StringIO(contents, newline=None), 1):
        if written.strip():
            record = text.parse(written.encode(), "JSON", f"Line {line} of {where}")
            if not isinstance(record, dict):
                raise InputError(
                    f'Line {line} of {where} is {written.strip()[:80]}. Write {{"file": "a.png", "label": "cat"}}.'
                )
            records.append((line, dict(pair for name, value in record.items() for pair in _flat(name.strip(), value))))
    headings = list({name: None for _, record in records for name in record})
    return [(0, headings), *((line, [record.get(name, "") for name in headings]) for line, record in records)]


def _flat(name: str, value: Any) -> list[tuple[str, str]]:
    if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
        return [(f"{name}{index}", json.dumps(item)) for index, item in enumerate(value)]
    return [(name, value.strip() if isinstance(value, str) else "" if value is None else json.dumps(value))]


def _delimiter_score(rows: Rows, stems: set[str]) -> tuple[int, int]:
    """Score a delimiter by the number of rows that then name an image, and by the fewest cells in such a row."""
    widths = [len(cells) for _, cells in rows[:_SAMPLE_ROWS] if any(stem(cell) in stems for cell in cells)]
    return len(widths) if min(widths, default=0) > 1 else 0, min(widths, default=0)


def _file_scores(rows: Rows, stems: set[str]) -> list[int]:
    """Score each column by how many images it names.

    A name with a suffix counts twice, since a bare number may match by chance.
    """
    for sample in (rows[:_SAMPLE_ROWS], rows):
        columns = [{_cell(cells, c) for _, cells in sample} for c in range(max((len(r) for _, r in sample), default=0))]
        scores = [sum(2 if is_picture(cell) else 1 for cell in cells if stem(cell) in stems) for cells in columns]
        if any(scores):
            break
    return scores


def _file_column(rows: Rows, scores: list[int], stems: set[str], where: str) -> int:
    """Choose the column of files. If images have numbers for names, a column of row numbers may score as well."""
    likely = [column for column, score in enumerate(scores) if 2 * score > max(scores)]
    likely = [c for c in likely if any(_is_file_heading(_cell(cells, c)) for _, cells in rows[:20])] or likely
    best = max(scores[column] for column in likely)
    tied = [column for column in likely if scores[column] == best]
    for line, cells in rows if len(tied) > 1 else ():
        if len({stem(_cell(cells, column)) for column in tied} & stems) > 1:
            raise InputError(
                f"In {where}, the columns {some_of([str(column + 1) for column in tied])} could each name the "
                f"images, and they differ on line {line}. Give only the right one the heading 'file'."
            )
    return tied[0]


def _split_header(rows: Rows, column: int, stems: set[str]) -> tuple[list[str], Rows]:
    """Return the headings and the data rows.

    The header is the fullest row above the first image's row, not counting rows that name images outside the
    dataset. A table without a header gets default headings.
    """
    named = [index for index, (_, cells) in enumerate(rows) if stem(_cell(cells, column)) in stems]
    first = next((index for index in named if not _is_file_heading(rows[index][1][column])), named[0])
    example, below = rows[first][1], [cells for _, cells in rows[first : first + _SAMPLE_ROWS]]

    def can_be_header(cells: list[str]) -> bool:
        if not (file := _cell(cells, column)):  # pandas and R leave the heading of their index empty.
            return all(_cell(cells, c) for c, value in enumerate(example) if value and c != column)
        if is_picture(example[column]):
            return not is_picture(file)
        if any(map(str.isdigit, example[column])) and any(map(str.isdigit, file)):
            return False
        words = [(c, folded(cell)) for c, cell in enumerate(cells) if cell and not is_number(cell)]
        return not any(folded(_cell(row, c)) == word for row in below if row != cells for c, word in words)

    def header_score(index: int) -> tuple[int, bool, bool, int]:
        cells = rows[index][1]
        others = [cell for c, cell in enumerate(cells) if cell and c != column]
        return len(others), _is_file_heading(_cell(cells, column)), not any(map(is_number, others)), index

    above = [index for index in range(first) if can_be_header(rows[index][1])]
    if above and header_score(header := max(above, key=header_score))[0]:
        return rows[header][1] + [""] * (column + 1 - len(rows[header][1])), rows[header + 1 :]
    headings = ["label" if len(example) == 2 and c != column else f"column{c + 1}" for c in range(len(example))]
    return headings, rows[max(above, default=-1) + 1 :]


def _is_file_heading(cell: str) -> bool:
    return bool(_FILE_HEADING.fullmatch(folded(cell)))


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""
