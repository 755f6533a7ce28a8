"""Where a set's labels come from: the table that the user names, a file beside the pictures, or the folders."""

import contextlib
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dnnlib.errors import InputError
from dnnlib.notices import some_of
from stylegan._attributes import Attribute, raw_attributes
from stylegan.data import _tables, labels
from stylegan.data._cells import SUFFIXES
from stylegan.data.codecs import suffix_of
from stylegan.data.errors import BadPicture
from stylegan.data.labels import Labels, Unlabelled
from stylegan.data.sources.base import Numbered, Source
from stylegan.data.sources.trees import Tree, is_hidden

FOLDERS = "folders"
"""In place of a table's path: the topmost folders are the classes, whatever they look like."""


class Labelling(NamedTuple):
    """What the user has asked for. `ImageFolderDataset` explains the fields."""

    table: str | None = None
    columns: Sequence[str] | None = None
    attributes: Sequence[Attribute] | None = None


def read_labels(source: Source, kept: np.ndarray, wish: Labelling) -> Labels | None:
    """Those of the pictures in the places `kept`."""
    found = _from_a_table(source, kept, wish) if wish.table != FOLDERS else None
    if found is None and wish.columns:
        raise InputError(f"--label-columns needs a table, and {source.location} has no labels.csv. Give --labels=FILE.")
    if wish.table == FOLDERS:
        found = labels.from_topmost_folders([source.names[place] for place in kept], source.location)
    found = found or source.labels(kept)
    if found and found.values.ndim == 2 and not found.attributes:
        return found._replace(attributes=raw_attributes(found.values))
    return found


def unread_tables(source: Source) -> list[str]:
    """Files that may hold labels, but are not read unless the user names them."""
    return [file for file in source.ignored if suffix_of(file) in (*SUFFIXES, ".xlsx", ".ods") and not is_hidden(file)]


def _from_a_table(source: Source, kept: np.ndarray, wish: Labelling) -> Labels | None:
    is_numbered = isinstance(source.names, Numbered)  # A table then names the pictures by their places.
    if wish.table:
        names = [str(place) if is_numbered else source.names[place] for place in kept]
        data, where = _named_table(source, wish.table)
        if suffix_of(where) == ".json":
            return labels.from_json(data, names, where)
        return _tables.from_table(data, names, where, "", wish.columns, wish.attributes)
    if not isinstance(source, Tree) or source.label_rules < 2:
        return None
    beside = [file for file in source.ignored if file.rpartition("/")[2].lower() in _tables.FILE_NAMES]
    if not (beside := [file for file in beside if not is_hidden(file)]):
        return None
    names = [source.names[place] for place in kept]
    if not wish.columns and source.json_file(names):
        return None
    common = labels.common_folder(names)
    whole = [file for file in beside if common.startswith(file[: file.rfind("/") + 1])]
    if len(whole) != 1:
        raise InputError(
            f"{source.location} has {some_of(beside)}, and not one table for all its pictures. Name one with "
            f"--labels, or give --labels={FOLDERS}."
        )
    folder, where = whole[0][: whole[0].rfind("/") + 1], f"{source.location}/{whole[0]}"
    by_folder = None
    with contextlib.suppress(Unlabelled):
        by_folder = None if wish.columns else labels.from_folders(names, source.location)
    try:
        found = _tables.from_table(_member(source, whole[0]), names, where, folder, wish.columns, wish.attributes)
    except InputError as error:
        if not by_folder:
            raise
        if not isinstance(error, Unlabelled):  # As a table of captions is.
            raise InputError(f"{error} Or take the folders as classes, with --labels={FOLDERS}.") from error
        return by_folder._replace(notes=[*by_folder.notes, f"Note: the folders are the classes. {error}"])
    note = f"Note: the labels are those of {whole[0]}. --labels={FOLDERS} takes the folders as classes instead."
    return found._replace(notes=[*found.notes, note]) if by_folder else found


def _named_table(source: Source, table: str) -> tuple[bytes, str]:
    """It is looked for from the working directory, and then in the set."""
    path = Path(table).expanduser()
    if not path.exists() and isinstance(source, Tree) and table in source.ignored:
        return _member(source, table), f"{source.location}/{table}"
    try:
        return path.read_bytes(), table
    except OSError as error:
        raise InputError(f"Cannot read {table}: {error.strerror}. Give --labels the path of a table.") from error


def _member(source: Tree, file: str) -> bytes:
    try:
        with source.open_file(file) as stream:
            return stream.read()
    except (BadPicture, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {source.location}/{file}: {error}. Restore it.") from error
