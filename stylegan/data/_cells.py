"""A table of labels as spreadsheets and scripts save it: which row is its header, and which column names the files."""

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
from stylegan.data._entries import stem
from stylegan.data._numbers import is_number
from stylegan.data.codecs import is_picture, suffix_of
from stylegan.data.labels import Unlabelled

SUFFIXES = (".csv", ".tsv", ".jsonl")

_DELIMITERS = ",;\t|"
_FILE_HEADING = re.compile(r"(file|path|image|img|picture|photo)([ _-]?(name|path|file|id))?")
_SAMPLE_ROWS = 2000

Rows = list[tuple[int, list[str]]]
"""Each with the number of its line."""


class Table(NamedTuple):
    headings: list[str]
    file_column: int
    rows: Rows  # Those that name a file, as wide as the headings.
    delimiter: str


def check_is_text(data: bytes, where: str) -> None:
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{where} is a spreadsheet in its own format. Save it as CSV UTF-8.")


def read_table(data: bytes, names: Sequence[str], where: str) -> Table:
    """`names` are those of the pictures, by which the column of files is known."""
    check_is_text(data, where)
    contents, stems = text.decode(data, where), set(map(stem, names))
    if suffix_of(where) in (".jsonl", ".ndjson"):
        delimiter, rows = "", _json_rows(contents, where)
    else:
        samples = {delimiter: _csv_rows(contents[: 2**18], delimiter, None) for delimiter in _DELIMITERS}
        delimiter = max(samples, key=lambda delimiter: _fit(samples[delimiter], stems))
        rows = _csv_rows(contents, delimiter, where)
    if not rows or not rows[0][1]:
        raise Unlabelled(f"{where} is empty. Give it a row for each picture.")
    scores = _file_scores(rows, stems)
    if not any(scores):
        first = some_of([repr(delimiter.join(cells) or cells) for _, cells in rows[:3]])
        raise Unlabelled(
            f"No column of {where} names the pictures, such as {names[0]}. It begins {first}. "
            "Add a column of file names."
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
    """Without `where`, this is only a trial."""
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
    """The first row is the header. A list of numbers takes a column for each."""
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
        return [(f"{name}{place}", json.dumps(item)) for place, item in enumerate(value)]
    return [(name, value.strip() if isinstance(value, str) else "" if value is None else json.dumps(value))]


def _fit(rows: Rows, stems: set[str]) -> tuple[int, int]:
    """How well a delimiter has split the rows: whether it finds the files, and how many cells it gives them all."""
    widths = [len(cells) for _, cells in rows[:_SAMPLE_ROWS] if any(stem(cell) in stems for cell in cells)]
    return len(widths) if min(widths, default=0) > 1 else 0, min(widths, default=0)


def _file_scores(rows: Rows, stems: set[str]) -> list[int]:
    """For each column, how many pictures it names. A suffix counts too, since numbers may match by chance."""
    for sample in (rows[:_SAMPLE_ROWS], rows):
        columns = [{_cell(cells, c) for _, cells in sample} for c in range(max((len(r) for _, r in sample), default=0))]
        scores = [sum(2 if is_picture(cell) else 1 for cell in cells if stem(cell) in stems) for cells in columns]
        if any(scores):
            break
    return scores


def _file_column(rows: Rows, scores: list[int], stems: set[str], where: str) -> int:
    """Where pictures are named by numbers, a column that only counts the rows fits as well as the right one."""
    likely = [column for column, score in enumerate(scores) if 2 * score > max(scores)]
    likely = [c for c in likely if any(_is_file_heading(_cell(cells, c)) for _, cells in rows[:20])] or likely
    best = max(scores[column] for column in likely)
    tied = [column for column in likely if scores[column] == best]
    for line, cells in rows if len(tied) > 1 else ():
        if len({stem(_cell(cells, column)) for column in tied} & stems) > 1:
            raise InputError(
                f"In {where}, the columns {some_of([str(column + 1) for column in tied])} could each name the "
                f"pictures, and they differ on line {line}. Give only the right one the heading 'file'."
            )
    return tied[0]


def _split_header(rows: Rows, column: int, stems: set[str]) -> tuple[list[str], Rows]:
    """The header is the fullest row above the first picture, other than one of a picture that is not in the set."""
    named = [place for place, (_, cells) in enumerate(rows) if stem(_cell(cells, column)) in stems]
    first = next((place for place in named if not _is_file_heading(rows[place][1][column])), named[0])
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

    def likeness(place: int) -> tuple[int, bool, bool, int]:
        cells = rows[place][1]
        others = [cell for c, cell in enumerate(cells) if cell and c != column]
        return len(others), _is_file_heading(_cell(cells, column)), not any(map(is_number, others)), place

    above = [place for place in range(first) if can_be_header(rows[place][1])]
    if above and likeness(header := max(above, key=likeness))[0]:
        return rows[header][1] + [""] * (column + 1 - len(rows[header][1])), rows[header + 1 :]
    headings = ["label" if len(example) == 2 and c != column else f"column{c + 1}" for c in range(len(example))]
    return headings, rows[max(above, default=-1) + 1 :]


def _is_file_heading(cell: str) -> bool:
    return bool(_FILE_HEADING.fullmatch(folded(cell)))


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""
