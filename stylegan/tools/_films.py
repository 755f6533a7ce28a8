"""Films: routes through W, moved by sound if there is any, and drawn a batch of frames at a time."""

import os
from collections import abc
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F

from stylegan._protocol import Generator
from stylegan.images import tile
from stylegan.tools._music import band_of_each_style, listen
from stylegan.tools._routes import Route
from stylegan.tools.directions import find_directions
from stylegan.tools.sampling import batch_size, synthesize

_PUSH = 0.5  # How far a full onset moves w, as a share of the distance between a random w and the mean.
_PACE = 2  # Times the usual speed, at full loudness.

Course = Callable[[np.ndarray], np.ndarray]
"""From the numbers of frames to their points, [frames, cells, num_ws, w_dim]."""


class Film(Iterator[np.ndarray]):
    """An iterator over HWC uint8 frames that knows its length."""

    def __init__(self, G: Generator, course: Course, length: int, columns: int | None = None) -> None:
        self._length, self._frames = length, self._draw(G, course, columns)

    def __len__(self) -> int:
        return self._length

    def __next__(self) -> np.ndarray:
        return next(self._frames)

    def close(self) -> None:
        self._frames.close()

    def _draw(self, G: Generator, course: Course, columns: int | None) -> abc.Generator[np.ndarray, None, None]:
        at_once = max(batch_size(G) // course(np.arange(1)).shape[1], 1)
        for start in range(0, self._length, at_once):
            ws = torch.from_numpy(course(np.arange(start, min(start + at_once, self._length))))
            pictures = np.stack(list(synthesize(G, ws.flatten(0, 1))))
            yield from (tile(cells, columns) for cells in np.split(pictures, len(ws)))


def silent_course(routes: Sequence[Route], frames_per_unit: float) -> Course:
    """There is a route for each cell."""
    return lambda frames: np.stack([route(frames / float(frames_per_unit)) for route in routes], axis=1)


def musical_course(
    G: Generator, course: Course, audio: str | os.PathLike[str], fps: float, strength: float, keeps_times: bool
) -> tuple[Course, int]:
    """`course` as the sound moves it, and the sound's length in frames.

    Loudness sets the pace at which each band's styles travel, and an onset pushes them aside for a moment. If the
    course has to keep its times, loudness pushes too.
    """
    loudness, pushes = listen(audio, fps)
    bands = band_of_each_style(G.num_ws)
    reached = _PACE * (loudness.cumsum(0) - loudness)
    if keeps_times:
        reached, pushes = np.arange(len(loudness))[:, None].repeat(3, 1), (pushes + loudness) / 2
    # A push follows the main axis of W, along which pictures change visibly whatever the model.
    directions = find_directions(G)  # Each is as long as the deviation along it, so their norm is the spread of W.
    step = (strength * _PUSH * directions.norm() * F.normalize(directions[0], dim=0)).numpy()

    def moved(frames: np.ndarray) -> np.ndarray:
        by_band = [course(reached[frames, band])[:, :, bands == band] for band in range(3)]
        return np.concatenate(by_band, axis=2) + pushes[frames][:, None, bands, None] * step

    return moved, len(loudness)
