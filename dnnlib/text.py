"""Reads JSON and TOML files, with error messages that help the person who wrote them."""

import contextlib
import json
import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from dnnlib.errors import InputError

MAX_NESTING = 100

# Only the last alternative is a string with escapes. The others are TOML's literal strings and comments.
_STRING = re.compile(r"""(?s:'''.*?''')|'[^'\n]*'|#.*|"((?:[^"\\\n]|\\.)*)\"""")
_BACKSLASH = re.compile(r'(\\["\\/]|\\u[0-9a-fA-F]{4})|\\')
_CONTROL = re.compile(r"[\x00-\x1f]")


def parse(data: bytes, language: str, where: object, path_keys: Collection[str] = ()) -> Any:
    r"""Parse a user's file. `language` is `"JSON"` or `"TOML"`, and `where` names the file in error messages.

    A valid file has its standard meaning. Windows paths need no doubled backslashes in two cases: in a file that would
    otherwise be invalid, as with `"C:\data"`, and in the values of `path_keys`, where the `\n` of `"C:\new"` cannot
    mean a line break.
    """
    text = decode(data, where)
    try:
        try:
            values = _load(text, language)
        except (json.JSONDecodeError, tomllib.TOMLDecodeError):
            return _load(_with_windows_paths(text), language)
    except RecursionError as error:
        raise InputError(f"{where} is nested deeper than the limit of {MAX_NESTING} levels. Flatten it.") from error
    except ValueError as error:
        hint = " A path must not end in a backslash." if b'\\"' in data else ""
        if isinstance(error, json.JSONDecodeError) and re.search(r",\s*[]}]$", error.doc[: error.pos + 1]):
            hint = " No comma may follow the last entry."
        raise InputError(f"{where} is not valid {language}: {error}. Correct it in an editor.{hint}") from error
    for key in path_keys if isinstance(values, dict) else ():
        if isinstance(values.get(key), str) and _CONTROL.search(values[key]):
            with contextlib.suppress(ValueError):
                values[key] = _load(_with_windows_paths(text), language)[key]
    return values


def decode(data: bytes, where: object) -> str:
    """Decode a file in UTF-8, or in the UTF-16 that Windows programs write. `where` names it in error messages."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError(f"{where} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from error


def read_json(path: Path) -> Any:
    """Read a JSON file that this package wrote. Raises `InputError` if it is damaged."""
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy, or move its folder away.") from error


def _load(text: str, language: str) -> Any:
    values = json.loads(text, object_pairs_hook=_unique) if language == "JSON" else tomllib.loads(text)
    level = [values]
    for _ in range(MAX_NESTING + 1):
        containers = (item for item in level if isinstance(item, dict | list))
        if not (level := [child for item in containers for child in (item.values() if type(item) is dict else item)]):
            return values
    raise RecursionError


def _with_windows_paths(text: str) -> str:
    """Double each backslash in a string, unless it is the escape for a printable character."""

    def double(string: re.Match[str]) -> str:
        if not string[1] or (doubled := _BACKSLASH.sub(lambda escape: escape[1] or r"\\", string[1])) == string[1]:
            return string[0]
        is_network_path = re.match(r"\\\\[^\\]", string[1])  # \\server\share must keep both leading backslashes.
        return '"' + (r"\\" if is_network_path else "") + doubled + '"'

    return _STRING.sub(double, text)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"{key} is set twice")
        values[key] = value
    return values
