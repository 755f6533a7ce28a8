"""Rendering the frames of a video from routes through W, which audio may modulate."""

import os
from collections import abc
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F

from stylegan._protocol import Generator
from stylegan.images import tile
from stylegan.tools._music import analyse_audio, band_of_each_style
from stylegan.tools._routes import Route
from stylegan.tools.directions import find_directions
from stylegan.tools.sampling import batch_size, synthesize

_ONSET_OFFSET = 0.5  # How far the strongest onset moves w, as a fraction of the distance from a random w to the mean.
_MAX_SPEED = 2  # The speed along the route at full loudness, relative to the speed without audio.

Timeline = Callable[[np.ndarray], np.ndarray]
"""A function from frame numbers to the frames' points of W, [frames, grid cells, num_ws, w_dim]."""


class Film(Iterator[np.ndarray]):
    """An iterator over HWC uint8 frames that knows its length."""

    def __init__(self, G: Generator, timeline: Timeline, length: int, columns: int | None = None) -> None:
        self._length, self._frames = length, self._render(G, timeline, columns)

    def __len__(self) -> int:
        return self._length

    def __next__(self) -> np.ndarray:
        return next(self._frames)

    def close(self) -> None:
        self._frames.close()

    def _render(self, G: Generator, timeline: Timeline, columns: int | None) -> abc.Generator[np.ndarray, None, None]:
        at_once = max(batch_size(G) // timeline(np.arange(1)).shape[1], 1)
        for start in range(0, self._length, at_once):
            ws = torch.from_numpy(timeline(np.arange(start, min(start + at_once, self._length))))
            images = np.stack(list(synthesize(G, ws.flatten(0, 1))))
            yield from (tile(cells, columns) for cells in np.split(images, len(ws)))


def plain_timeline(routes: Sequence[Route], frames_per_unit: float) -> Timeline:
    """Follow one route for each grid cell, at `frames_per_unit` frames for each unit of the routes' time."""
    return lambda frames: np.stack([route(frames / float(frames_per_unit)) for route in routes], axis=1)


def audio_timeline(
    G: Generator, timeline: Timeline, audio: str | os.PathLike[str], fps: float, strength: float, keeps_times: bool
) -> tuple[Timeline, int]:
    """Return `timeline` as the audio modulates it, and the length of the audio in frames.

    Each frequency band controls a third of the styles. Its loudness sets the speed at which they follow the route, and
    its onsets add a brief offset. With `keeps_times` the speed must not change, so loudness adds to the offset instead.
    """
    loudness, pushes = analyse_audio(audio, fps)
    bands = band_of_each_style(G.num_ws)
    positions = _MAX_SPEED * (loudness.cumsum(0) - loudness)
    if keeps_times:
        positions, pushes = np.arange(len(loudness))[:, None].repeat(3, 1), (pushes + loudness) / 2
    # The offset is along the first principal component of W, which changes the image visibly in any model.
    directions = find_directions(G)  # Their lengths are standard deviations, so the total norm is the spread of W.
    step = (strength * _ONSET_OFFSET * directions.norm() * F.normalize(directions[0], dim=0)).numpy()

    def moved(frames: np.ndarray) -> np.ndarray:
        by_band = [timeline(positions[frames, band])[:, :, bands == band] for band in range(3)]
        return np.concatenate(by_band, axis=2) + pushes[frames][:, None, bands, None] * step

    return moved, len(loudness)
