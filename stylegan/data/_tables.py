"""Turns a table into labels. Each column holds classes or numbers, and together they form an image's label."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from dnnlib.errors import InputError
from dnnlib.notices import some_of
from stylegan import _attributes
from stylegan._attributes import Attribute, folded
from stylegan.data import _label_paths
from stylegan.data._numbers import is_number, read_numbers
from stylegan.data._table_layout import SUFFIXES, Table, read_table
from stylegan.data.labels import Labels, Unlabelled, in_order

FILE_NAMES = [f"{name}{suffix}" for name in ("labels", "metadata") for suffix in SUFFIXES]

_CLASS_HEADING = re.compile(r"(label|class|category|target)s?([ _-]?(id|idx|index))?")
_IDENTIFIER_HEADING = re.compile(r"(.*[ _-])?(id|uid|index)|split|unnamed: \d+|#|no\.?")
_MISSING = {"", "na", "<na>", "n/a", "#n/a", "nan", "null", "-", "?"}
_FEW_VALUES = 10


def from_table(
    data: bytes,
    names: Sequence[str],
    where: str,
    folder: str = "",
    columns: Sequence[str] | None = None,
    attributes: Sequence[Attribute] | None = None,
) -> Labels:
    """Return the labels of the images `names`, from the bytes of a table.

    `columns` selects the columns. If a model's `attributes` are given, the labels are encoded as they were for that
    model.
    """
    table = read_table(data, names, where)
    by_key: dict[str, list[tuple[int, list[str]]]] = {}
    for line, cells in table.rows:
        by_key.setdefault(_label_paths.key(cells[table.file_column]), []).append((line, cells))
    keys = _label_paths.match(names, list(by_key), where, folder)
    reader = _Columns(table, [by_key[key] for key in keys], where)
    if attributes:
        found = [reader.as_before(attribute) for attribute in attributes]
    else:
        found = list(map(reader.asked_for, columns)) if columns else reader.all_usable()
    attributes, values = [attribute for attribute, _ in found], [column for _, column in found]
    if len({folded(attribute["name"]) for attribute in attributes}) < len(attributes):
        raise InputError("--label-columns names a column twice. Keep one.")
    more = {"unused": sorted(by_key.keys() - set(keys)), "attributes": attributes, "notes": reader.notes}
    if len(attributes) == 1 and "classes" in attributes[0]:
        return Labels(values[0], attributes[0]["classes"], origin=where, **more)  # type: ignore[arg-type]
    return Labels(_attributes.encode(attributes, values), origin=where, **more)  # type: ignore[arg-type]


class _Columns:
    """Reads the columns of a table. For each image, `rows` lists the table rows that name it."""

    def __init__(self, table: Table, rows: list[list[tuple[int, list[str]]]], where: str) -> None:
        self._table, self._rows, self._where = table, rows, where
        self._lines = [own[0][0] for own in rows]
        self._headings = [name for c, name in enumerate(table.headings) if name and c != table.file_column]
        self.notes: list[str] = []

    def asked_for(self, request: str) -> tuple[Attribute, np.ndarray]:
        """Read a column that the user named: a heading, optionally followed by `:class` or `:number`."""
        heading, _, kind = request.rpartition(":")
        return self._read(heading, kind) if kind in ("class", "number") else self._read(request, None)

    def all_usable(self) -> list[tuple[Attribute, np.ndarray]]:
        reasons = {heading: self._reason_to_skip(heading) for heading in self._headings}
        left_out = some_of([f"{heading} ({reason})" for heading, reason in reasons.items() if reason], 12)
        if all(reasons.values()):
            raise Unlabelled(
                f"{self._where} has no column of labels{f', only {left_out}' if left_out else ''}. Add one, or name "
                "those to use with --label-columns."
            )
        if left_out:
            self.notes.append(f"Note: these columns are not used: {left_out}. --label-columns chooses the columns.")
        return [self._read(heading, None) for heading, reason in reasons.items() if not reason]

    def as_before(self, attribute: Attribute) -> tuple[Attribute, np.ndarray]:
        """Read a column with the class numbers or the scale of an existing attribute."""
        if "classes" not in attribute:
            return attribute, self._read(attribute["name"], "number")[1]
        now, values = self._read(attribute["name"], "class")
        numbers = {folded(name): number for number, name in enumerate(attribute["classes"])}
        if new := [name for name in now["classes"] if folded(name) not in numbers]:
            raise InputError(
                f"In {self._where}, {attribute['name']} now has {some_of(new)}, but the model only knows "
                f"{some_of(attribute['classes'], 12)}. Use those names, or start a new run."
            )
        return attribute, np.array([numbers[folded(name)] for name in now["classes"]])[values]

    def _reason_to_skip(self, heading: str) -> str | None:
        """Return the reason why a column is not used by default, or `None` if it is used."""
        cells = self._cells(heading, is_checked=False)
        distinct = set(map(folded, cells))
        if len(distinct) == 1:
            return "empty" if distinct <= _MISSING else "the same for all"
        if _CLASS_HEADING.fullmatch(folded(heading)):
            return None
        if _IDENTIFIER_HEADING.fullmatch(folded(heading)):
            return "an identifier, by its heading"
        if 2 * sum(folded(cell) in _MISSING for cell in cells) > len(cells):
            return "mostly empty"
        is_text = 2 * sum(map(is_number, cells)) < len(cells)
        return "text that seldom repeats" if is_text and len(distinct) > max(len(cells) / 2, 3) else None

    def _cells(self, heading: str, is_checked: bool = True) -> list[str]:
        indices = [c for c, name in enumerate(self._table.headings) if folded(name) == folded(heading)]
        if not indices:
            raise InputError(f"{self._where} has no column {heading!r}. Choose from {some_of(self._headings, 20)}.")
        if len(indices) > 1:
            raise InputError(f"{self._where} has two columns called {heading}. Rename one.")
        column, file = indices[0], self._table.file_column
        for (line, cells), *repeats in self._rows if is_checked else ():
            if folded(cells[column]) in _MISSING:
                mark = f" If {cells[column]!r} is a class, give it another name." if cells[column] else ""
                raise InputError(
                    f"In {self._where}, line {line} has no {heading} for {cells[file]}. Fill it in, or leave the "
                    f"column out with --label-columns.{mark}"
                )
            if other := next((at for at, again in repeats if folded(again[column]) != folded(cells[column])), None):
                raise InputError(
                    f"{self._where} labels {cells[file]} twice, differently, on lines {line} and {other}. Keep one."
                )
        return [own[0][1][column] for own in self._rows]

    def _read(self, heading: str, kind: str | None) -> tuple[Attribute, np.ndarray]:
        cells = self._cells(heading)
        heading = next(" ".join(name.split()) for name in self._table.headings if folded(name) == folded(heading))
        numeric = sum(map(is_number, cells))
        is_class = kind == "class" or (kind is None and _CLASS_HEADING.fullmatch(folded(heading)))
        if kind != "number" and numeric < len(cells) and (is_class or 2 * numeric <= len(cells)):
            return self._classes(heading, cells)
        numbers = read_numbers(cells, self._lines, self._table.delimiter, f"the column {heading} of {self._where}")
        is_whole, count = bool((numbers % 1 == 0).all()), len(np.unique(numbers))
        if kind == "class" or (kind is None and is_whole and (is_class or count <= 2)):
            return self._classes(heading, [f"{number:.15g}" for number in numbers])
        if kind is None and is_whole and count <= min(_FEW_VALUES, len(cells) / 2):
            self.notes.append(
                f"Note: {heading} has only {count} values, and is read as a number. If they are classes, write "
                f"{heading}:class in --label-columns."
            )
        return _attributes.number_attribute(heading, numbers), numbers

    def _classes(self, heading: str, cells: list[str]) -> tuple[Attribute, np.ndarray]:
        """Read a column of classes. Each class is named by its most common spelling."""
        spellings = Counter(" ".join(unicodedata.normalize("NFC", cell).split()) for cell in cells)
        names: dict[str, str] = {}
        for spelling, _ in sorted(spellings.items(), key=lambda item: (-item[1], item[0].swapcase())):
            names.setdefault(folded(spelling), spelling)
        if merged := [f"{name} as {names[folded(name)]}" for name in spellings if names[folded(name)] != name]:
            self.notes.append(f"Note: letter case does not tell classes apart, so {heading} reads {some_of(merged)}.")
        numbers = {name: number for number, name in enumerate(in_order(names))}
        values = np.array([numbers[folded(cell)] for cell in cells], np.int64)
        return {"name": heading, "classes": [names[name] for name in numbers]}, values
