"""Films that follow keyframes, each with its own picture, class, truncation, edits and timing."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from dnnlib import text
from dnnlib._paths import usual_path
from dnnlib.errors import InputError, UserError
from stylegan import _limits
from stylegan._notation import parse_edit
from stylegan._protocol import Generator
from stylegan.choices import DIRECTION_METHODS
from stylegan.formats.projected import read_direction, read_points
from stylegan.tools import _routes
from stylegan.tools._films import Film, musical_course, silent_course
from stylegan.tools._labels import Label
from stylegan.tools._points import one_point
from stylegan.tools.directions import Edit, edit_offset
from stylegan.tools.sampling import map_seeds

_LONGEST_SEC = 10**6


@dataclasses.dataclass(frozen=True)
class Keyframe:
    """A picture that a film passes through.

    Args:
        source: A seed, or a point of W such as `project` finds.
        class_idx: The seed's class, for a conditional generator.
        truncation_psi: Below 1, the picture moves towards the average one. This also applies to a point of W.
        edits: Moves along directions in W.
        hold: Seconds for which the picture stands still.
        seconds: How long the way from here to the next keyframe takes.
    """

    source: int | Tensor | np.ndarray
    class_idx: Label | None = None
    truncation_psi: float = 1
    edits: Sequence[Edit] = ()
    hold: float = 0
    seconds: float = 2


def animate(
    G: Generator,
    keyframes: Sequence[Keyframe],
    *,
    fps: float = 60,
    loop: bool = True,
    constant_speed: bool = False,
    audio: str | os.PathLike[str] | None = None,
    audio_strength: float = 1,
) -> Film:
    """An iterator over the HWC uint8 frames of a film that is at each keyframe on time. It has a `len`.

    Args:
        G: The generator.
        keyframes: The pictures to pass through. `read_keyframes` reads them from a file.
        fps: Frames per second.
        loop: Lead from the last keyframe back to the first.
        constant_speed: Move evenly from each keyframe to the next, without slowing down near them.
        audio: A sound file whose loudness and onsets move the picture. The film is then as long as the sound: a loop
            repeats, and any other film rests on its last keyframe.
        audio_strength: How far the sound moves the picture.
    """
    if not keyframes:
        raise UserError("A film needs at least one keyframe.")
    stops: list[tuple[float, np.ndarray]] = []
    now, directions = 0.0, dict[str, Tensor]()
    for number, keyframe in enumerate(keyframes, 1):
        try:
            w = _point(G, keyframe, directions)
        except UserError as error:
            raise UserError(f"Keyframe {number}: {str(error).replace('--class=', '').replace('--', '')}") from error
        stops += [(now, w), (now + keyframe.hold, w)][: 2 if keyframe.hold else 1]
        now += keyframe.hold + keyframe.seconds
    if loop or len(stops) == 1:
        stops.append((now, stops[0][1]))
    times, ws = map(np.array, zip(*stops, strict=True))
    route = _routes.timed(times, ws, loop)
    if constant_speed:
        route = _routes.evenly(route, times, keeps_times=True)
    end = times[-1]
    course = silent_course([lambda moments: route(moments % end if loop else moments.clip(max=end))], fps)
    if audio is not None:
        return Film(G, *musical_course(G, course, audio, fps, audio_strength, keeps_times=True))
    return Film(G, course, max(round(end * fps) + (not loop), 1))


def _point(G: Generator, keyframe: Keyframe, directions: dict[str, Tensor]) -> np.ndarray:
    if not (
        0.001 <= keyframe.seconds <= _LONGEST_SEC and (keyframe.hold == 0 or 0.001 <= keyframe.hold <= _LONGEST_SEC)
    ):
        raise UserError(f"seconds must be from 0.001 to {_LONGEST_SEC:,}, and so must hold, unless it is 0.")
    if isinstance(keyframe.source, int | np.integer):
        w = map_seeds(G, [int(keyframe.source)], keyframe.truncation_psi, keyframe.class_idx)[0].cpu()
    else:
        w = G.mapping.w_avg.cpu().lerp(one_point(G, keyframe.source), keyframe.truncation_psi)
    return (w + edit_offset(G, keyframe.edits, directions)).double().numpy()


def read_keyframes(G: Generator, path: str | os.PathLike[str], first: Keyframe = Keyframe(0)) -> list[Keyframe]:
    """The keyframes in a TOML or JSON file. Each keeps what it does not state from the one before, apart from `hold`.

    Args:
        G: The generator that the film is for.
        path: The file. Paths inside it are relative to its folder.
        first: Supplies what the first keyframe does not state.
    """
    file = Path(path).expanduser()
    contents = text.parse(file.read_bytes(), "JSON" if file.suffix.lower() == ".json" else "TOML", file)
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
            keyframes.append(dataclasses.replace(keyframes[-1], **_fields(G, entry, file.parent)))
            if "class" in entry and not isinstance(keyframes[-1].source, int):
                raise ValueError("a class needs a seed, and this keyframe shows a w. Give it a seed, or no class.")
        except (ValueError, UserError) as error:
            raise InputError(f"Keyframe {number} of {file}: {error}") from error
    return keyframes[1:]


def _fields(G: Generator, entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    if {"seed", "w"} <= entry.keys():
        raise ValueError("w is a whole picture, which has no seed. Give only one of them.")
    fields: dict[str, Any] = {"hold": 0}
    for key, value in entry.items():
        match key, value:
            case "seed", int() if not isinstance(value, bool) and 0 <= value <= _limits.SEED:
                fields["source"] = value
            case "w", str():
                fields["source"] = one_point(G, read_points(_beside(folder, value), G))
            case "class", str() | int() | list() | dict() if not isinstance(value, bool):
                fields["class_idx"] = str(value) if isinstance(value, int) else value  # Classes may be named 1, 2, 3.
            case "trunc" | "seconds" | "hold", int() | float() if not isinstance(value, bool) and _is_usable(value):
                fields["truncation_psi" if key == "trunc" else key] = value
            case "edit", str() | list():
                fields["edits"] = [_edit(G, str(one), folder) for one in ([value] if isinstance(value, str) else value)]
            case _ if key in _EXAMPLES:
                raise ValueError(f"{key} cannot be {value!r:.60}. Write it as in {key} = {_EXAMPLES[key]}.")
            case _:
                raise ValueError(f"there is no key {key!r}. The keys are {', '.join(_EXAMPLES)}.")
    return fields


_EXAMPLES = {
    "seed": "7",
    "w": '"projected_w.npz"',
    "class": '"cat"',
    "trunc": "0.7",
    "edit": '["pca0:2"]',
    "hold": "1",
    "seconds": "2.5",
}


def _is_usable(number: float) -> bool:
    return abs(number) < _limits.NUMBER  # Which NaN is not.


def _edit(G: Generator, written: str, folder: Path) -> Edit:
    way, direction, amount, styles = parse_edit(written)
    return Edit(way if way in DIRECTION_METHODS else read_direction(_beside(folder, way), G), direction, amount, styles)


def _beside(folder: Path, written: str) -> str | Path:
    if not written.isprintable():
        raise ValueError(f"the path {written!r} has a backslash that was read as an escape. Write it with / instead.")
    return path if "://" in (path := usual_path(written)) else folder / path
