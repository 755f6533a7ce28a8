"""JSON and TOML as people write them."""

import json
import re
import tomllib
from typing import Any

from dnnlib.errors import InputError

_QUOTED = re.compile(r'"(?:[^"\\\n]|\\.)*"')
_BACKSLASH = re.compile(r'(\\["\\/]|\\u[0-9a-fA-F]{4})|\\')


def parse(data: bytes, language: str, where: object) -> Any:
    """The values in a `JSON` or `TOML` file. A backslash that escapes nothing printable is one of a Windows path."""
    try:
        # Windows editors and shells write byte order marks and UTF-16.
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        if "\\" in text:
            text = _QUOTED.sub(lambda quoted: _BACKSLASH.sub(lambda escape: escape[1] or r"\\", quoted[0]), text)
        return json.loads(text, object_pairs_hook=_unique) if language == "JSON" else tomllib.loads(text)
    except UnicodeDecodeError as error:
        raise InputError(f"{where} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        hint = " A path must not end in a backslash." if b'\\"' in data else ""
        raise InputError(f"{where} is not valid {language}: {error}. Correct it in an editor.{hint}") from error


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"{key} is set twice")
        values[key] = value
    return values
