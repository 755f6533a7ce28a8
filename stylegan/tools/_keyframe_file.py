"""Reading the keyframes of a video from a TOML or JSON file."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from dnnlib import text
from dnnlib._paths import usual_path
from dnnlib.errors import InputError, UserError
from stylegan import _limits
from stylegan._notation import parse_edit
from stylegan._protocol import Generator
from stylegan.choices import DIRECTION_METHODS
from stylegan.formats.projected import read_direction, read_points
from stylegan.tools._keyframes import Keyframe
from stylegan.tools._points import one_point
from stylegan.tools.directions import Edit

_DEFAULTS = Keyframe(0)
_EXAMPLES = {
    "seed": "7",
    "w": '"projected_w.npz"',
    "class": '"cat"',
    "trunc": "0.7",
    "edit": '["pca0:2"]',
    "hold": "1",
    "seconds": "2.5",
}


def read_keyframes(G: Generator, path: str | os.PathLike[str], first: Keyframe = _DEFAULTS) -> list[Keyframe]:
    """Read keyframes from a TOML or JSON file.

    Each keyframe may have the keys `seed` or `w`, `class`, `trunc`, `edit`, `hold` and `seconds`. A key that is omitted
    keeps its value from the previous keyframe, except for `hold`, which is 0.

    Args:
        G: The generator that the video is for.
        path: The file. Paths inside it are relative to its folder.
        first: The defaults for the first keyframe.

    Returns:
        The keyframes, as `animate` takes them.

    Raises:
        dnnlib.errors.InputError: The file has a mistake. The message names the keyframe.
    """
    file = Path(path).expanduser()
    contents = text.parse(file.read_bytes(), "JSON" if _is_json(file) else "TOML", file)
    if isinstance(contents, dict) and len(contents) == 1:
        contents = contents.get("keyframe", contents.get("keyframes"))
    if not (contents and isinstance(contents, list) and all(isinstance(entry, dict) for entry in contents)):
        raise InputError(
            f"{file} must hold keyframes and nothing else. In TOML, start each with the line [[keyframe]]. In JSON, "
            'write a list such as [{"seed": 1}, {"seed": 2}].'
        )
    keyframes = [first]
    for number, entry in enumerate(contents, 1):
        try:
            keyframes.append(dataclasses.replace(keyframes[-1], **_fields(G, entry, file)))
            if "class" in entry and not isinstance(keyframes[-1].source, int):
                raise ValueError("a class needs a seed, and this keyframe shows a w. Give it a seed, or no class.")
        except (ValueError, UserError) as error:
            raise InputError(f"Keyframe {number} of {file}: {error}") from error
    return keyframes[1:]


def _is_json(file: Path) -> bool:
    return file.suffix.lower() == ".json"


def _fields(G: Generator, entry: dict[str, Any], file: Path) -> dict[str, Any]:
    """Convert one keyframe of the file to the fields of `Keyframe` that it sets."""
    if {"seed", "w"} <= entry.keys():
        raise ValueError("a keyframe with a w has no seed. Give only one of them.")
    fields: dict[str, Any] = {"hold": 0}
    folder = file.parent
    for key, value in entry.items():
        match key, value:
            case "seed", int() if not isinstance(value, bool) and 0 <= value <= _limits.SEED:
                fields["source"] = value
            case "w", str():
                fields["source"] = one_point(G, read_points(_resolve_path(folder, value), G))
            case "class", str() | int() | list() | dict() if not isinstance(value, bool):
                fields["class_idx"] = str(value) if isinstance(value, int) else value  # Classes may be named 1, 2, 3.
            case "trunc" | "seconds" | "hold", int() | float() if not isinstance(value, bool) and _is_usable(value):
                fields["truncation_psi" if key == "trunc" else key] = value
            case "edit", str() | list():
                fields["edits"] = [_edit(G, str(one), folder) for one in ([value] if isinstance(value, str) else value)]
            case _ if key in _EXAMPLES:
                example = f'"{key}": {_EXAMPLES[key]}' if _is_json(file) else f"{key} = {_EXAMPLES[key]}"
                raise ValueError(f"{key} cannot be {value!r:.60}. Write it as in {example}.")
            case _:
                raise ValueError(f"there is no key {key!r}. The keys are {', '.join(_EXAMPLES)}.")
    return fields


def _is_usable(number: float) -> bool:
    return abs(number) < _limits.NUMBER  # False for NaN too.


def _edit(G: Generator, written: str, folder: Path) -> Edit:
    method, direction, amount, styles = parse_edit(written)
    return Edit(
        method if method in DIRECTION_METHODS else read_direction(_resolve_path(folder, method), G),
        direction,
        amount,
        styles,
    )


def _resolve_path(folder: Path, written: str) -> str | Path:
    if not written.isprintable():
        raise ValueError(f"the path {written!r} has a backslash that was read as an escape. Write it with / instead.")
    return path if "://" in (path := usual_path(written)) else folder / path
