"""Chooses where labels come from: a table that the user names, a file beside the images, or the source itself."""

import contextlib
import os
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dnnlib import text
from dnnlib.errors import InputError
from dnnlib.notices import some_of
from stylegan._attributes import Attribute, folded, raw_attributes
from stylegan.data import _tables, labels
from stylegan.data._table_layout import SUFFIXES, check_is_text
from stylegan.data.codecs import suffix_of
from stylegan.data.errors import BadPicture
from stylegan.data.labels import Labels, Unlabelled
from stylegan.data.sources.base import Numbered, Source
from stylegan.data.sources.trees import Tree, is_hidden

FOLDERS = "folders"
"""The value of `--labels` that makes the topmost folders the classes, whatever their names are."""


class Labelling(NamedTuple):
    """The user's options for labels. They are `labels`, `label_columns` and `attributes` of `ImageFolderDataset`."""

    table: str | None = None
    columns: Sequence[str] | None = None
    attributes: Sequence[Attribute] | None = None


def read_labels(source: Source, kept: np.ndarray, requested: Labelling) -> Labels | None:
    """Return the labels of the images whose indices are `kept`, or `None` if there are none."""
    table = None if requested.table else _table_beside(source, kept, requested)
    if requested.columns and (requested.table == FOLDERS or not (requested.table or table)):
        raise InputError(f"--label-columns needs a table, and {source.location} has no labels.csv. Give --labels=FILE.")
    found: Labels | None
    if requested.table == FOLDERS:
        found = _by_file(source, kept, lambda files: labels.from_topmost_folders(files, source.location))
    elif requested.table:
        found = _from_file(source, kept, *_named_table(source, requested.table), "", requested)
    else:
        found = _from_table_beside(source, kept, table, requested) if table else source.labels(kept)
    if found and found.values.ndim == 2 and not found.attributes:
        return found._replace(attributes=raw_attributes(found.values))
    return found


def unread_tables(source: Source) -> list[str]:
    """List the files that may hold labels, but are only read if the user names them."""
    return [file for file in source.ignored if suffix_of(file) in (*SUFFIXES, ".xlsx", ".ods") and not is_hidden(file)]


def find_table_again(table: str, old_data: str, data: str) -> str:
    """Return the table's path. If it has moved along with the data, find it relative to the data."""
    if Path(table).is_absolute() and not Path(table).exists():
        with contextlib.suppress(ValueError):  # On Windows, it may have been on another drive.
            if Path(moved := os.path.abspath(Path(data, os.path.relpath(table, old_data)))).exists():  # noqa: PTH100
                return moved
    return table


def _table_beside(source: Source, kept: np.ndarray, requested: Labelling) -> str | None:
    beside = [file for file in unread_tables(source) if file.rpartition("/")[2].lower() in _tables.FILE_NAMES]
    if not beside or source.label_rules < 2 or not (isinstance(source, Tree) or source.root):
        return None
    files = [source.file_of(index) for index in kept.tolist()]
    if not requested.columns and isinstance(source, Tree) and source.json_file(files):
        return None
    common = labels.common_folder(files)
    if len(whole := [file for file in beside if common.startswith(_folder_of(file))]) != 1:
        raise InputError(
            f"{source.location} has {some_of(beside)}, and not one table for all its images. Name one with "
            f"--labels, or give --labels={FOLDERS}."
        )
    return whole[0]


def _from_table_beside(source: Source, kept: np.ndarray, table: str, requested: Labelling) -> Labels:
    """Read a table that the user did not name.

    If the source has labels of its own, a note says so. They are used instead if the table has none, as with captions.
    """
    others = None
    with contextlib.suppress(InputError):
        others = None if requested.columns else source.labels(kept)
    try:
        found = _from_file(
            source, kept, _member(source, table), f"{source.location}/{table}", _folder_of(table), requested
        )
    except InputError as error:
        if not others:
            raise
        if not isinstance(error, Unlabelled):
            raise InputError(f"{error} Or take the folders as classes, with --labels={FOLDERS}.") from error
        return others._replace(
            notes=[*others.notes, f"Note: {table} is ignored, and the dataset's own labels are used. {error}"]
        )
    note = f"Note: the labels are those of {table}. --labels={FOLDERS} takes the folders as classes instead."
    return found._replace(notes=[*found.notes, note]) if others else found


def _from_file(source: Source, kept: np.ndarray, data: bytes, where: str, folder: str, requested: Labelling) -> Labels:
    """Read a label file. If files hold many images each, its entries may name files, frames or array indices."""

    def read(names: Sequence[str]) -> Labels:
        if suffix_of(where) != ".json":
            return _tables.from_table(data, names, where, folder, requested.columns, requested.attributes)
        if not (found := labels.from_json(data, names, where)):
            raise Unlabelled(f"{where} holds no labels. Give --labels a file that does.")
        return found

    check_is_text(data, where)
    contents, file = folded(text.decode(data, where)), folded(source.file_of(int(kept[0])).rpartition("/")[2])
    if isinstance(source.names, Numbered) and file not in contents:
        return read(list(map(str, kept.tolist())))
    if f"{file}#" in contents:
        return read([source.names[index] for index in kept.tolist()])
    return _by_file(source, kept, read)


def _by_file(source: Source, kept: np.ndarray, read: Callable[[Sequence[str]], Labels]) -> Labels:
    """Read one label for each file, and give it to all the images in that file."""
    numbers: dict[str, int] = {}
    owners = [numbers.setdefault(source.file_of(index), len(numbers)) for index in kept.tolist()]
    found = read(list(numbers))
    return found._replace(values=found.values[owners])


def _named_table(source: Source, table: str) -> tuple[bytes, str]:
    """Read the table relative to the working directory, or else from inside the dataset."""
    path = Path(table).expanduser()
    if not path.exists() and table in source.ignored:
        return _member(source, table), f"{source.location}/{table}"
    try:
        return path.read_bytes(), table
    except OSError as error:
        raise InputError(f"Cannot read {table}: {error.strerror}. Give --labels the path of a table.") from error


def _member(source: Source, file: str) -> bytes:
    try:
        with source.open_file(file) if isinstance(source, Tree) else Path(source.root or "", file).open("rb") as stream:
            return stream.read()
    except (BadPicture, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {source.location}/{file}: {error}. Restore it.") from error


def _folder_of(file: str) -> str:
    return file[: file.rfind("/") + 1]
