"""Videos that follow keyframes, each with its own seed or w, class, truncation, edits and timing."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from dnnlib.errors import UserError
from stylegan._protocol import Generator
from stylegan.tools import _routes
from stylegan.tools._films import Film, audio_timeline, plain_timeline
from stylegan.tools._labels import Label
from stylegan.tools._points import one_point
from stylegan.tools.directions import Edit, edit_offset
from stylegan.tools.sampling import map_seeds

_MAX_SECONDS = 10**6


@dataclasses.dataclass(frozen=True)
class Keyframe:
    """An image that a video made by `animate` passes through, and its timing.

    Args:
        source: A seed, or a point of W such as the `ws` that `project` finds.
        class_idx: The seed's class, for a conditional generator.
        truncation_psi: Values below 1 move the image towards the average one. This also applies to a point of W.
        edits: Moves along directions in W, applied after the truncation.
        hold: How many seconds the video rests on this image.
        seconds: How many seconds the transition to the next keyframe takes.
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
    """Render a video that reaches each keyframe at its time.

    Args:
        G: The generator.
        keyframes: The images to pass through. `read_keyframes` reads them from a file.
        fps: Frames per second.
        loop: End with a transition from the last keyframe back to the first.
        constant_speed: Move evenly from each keyframe to the next, without slowing down near them.
        audio: An audio file whose loudness and onsets move the image. The video is then as long as the audio: a loop
            repeats, and any other video rests on its last keyframe.
        audio_strength: How far the audio moves the image.

    Returns:
        An iterator over HWC uint8 frames, which supports `len`. Frames are rendered as they are read, for example by
        `write_video`.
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
        route = _routes.at_constant_speed(route, times, keeps_times=True)
    end = times[-1]
    timeline = plain_timeline([lambda at: route(at % end if loop else at.clip(max=end))], fps)
    if audio is not None:
        return Film(G, *audio_timeline(G, timeline, audio, fps, audio_strength, keeps_times=True))
    return Film(G, timeline, max(round(end * fps) + (not loop), 1))


def _point(G: Generator, keyframe: Keyframe, directions: dict[str, Tensor]) -> np.ndarray:
    if not (
        0.001 <= keyframe.seconds <= _MAX_SECONDS and (keyframe.hold == 0 or 0.001 <= keyframe.hold <= _MAX_SECONDS)
    ):
        raise UserError(f"seconds must be from 0.001 to {_MAX_SECONDS:,}, and hold must be 0 or in that range.")
    if isinstance(keyframe.source, int | np.integer):
        w = map_seeds(G, [int(keyframe.source)], keyframe.truncation_psi, keyframe.class_idx)[0].cpu()
    else:
        w = G.mapping.w_avg.cpu().lerp(one_point(G, keyframe.source), keyframe.truncation_psi)
    return (w + edit_offset(G, keyframe.edits, directions)).double().numpy()
