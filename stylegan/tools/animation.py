"""Video frames: looping interpolations through W, and time-lapses of a training run."""

import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from dnnlib.errors import UserError
from stylegan import _limits
from stylegan._protocol import Generator
from stylegan._shapes import image_shape
from stylegan.images import tile
from stylegan.loading import load
from stylegan.tools import _routes
from stylegan.tools._films import Film, audio_timeline, plain_timeline
from stylegan.tools._labels import Label
from stylegan.tools.sampling import generate, map_seeds


def keyframe_seeds(
    seeds: Sequence[int], grid: tuple[int, int] = (1, 1), count: int | None = None, shuffle_seed: int | None = None
) -> np.ndarray:
    """Arrange seeds as [cells, count] for a `grid` of (columns, rows). They are repeated or cut to fill it."""
    cells, seeds = grid[0] * grid[1], _limits.listed(seeds)
    _limits.check(cells, _limits.CELLS, f"A grid of {cells:,} images", "Choose a smaller --grid.")
    if count:
        what = f"A total of {cells * count:,} keyframes"
        _limits.check(cells * count, _limits.LISTED, what, "Lower --num-keyframes, or choose a smaller --grid.")
    if not len(seeds) or (count is None and len(seeds) % cells):
        raise UserError(
            f"A grid of {grid[0]}x{grid[1]} needs a multiple of {cells} seeds, not {len(seeds)}. "
            "Change the seeds, or give --num-keyframes."
        )
    table = np.resize(np.array(seeds, np.int64), cells * (count or len(seeds) // cells))
    if shuffle_seed is not None:
        np.random.RandomState(shuffle_seed).shuffle(table)
    return table.reshape(cells, -1)


def interpolate(
    G: Generator,
    keyframes: Sequence[int] | np.ndarray,
    *,
    columns: int | None = None,
    w_frames: int = 120,
    truncation_psi: float = 1,
    class_idx: Label | None = None,
    degree: int = 3,
    wraps: int = 2,
    points: Tensor | np.ndarray | None = None,
    path: str = "spline",
    constant_speed: bool = False,
    audio: str | os.PathLike[str] | None = None,
    audio_strength: float = 1,
    fps: float = 60,
) -> Film:
    """Render a looping video that passes smoothly through some seeds and returns to the first.

    Args:
        G: The generator.
        keyframes: The seeds. If they have the shape `[cells, count]`, each frame is a grid.
        columns: The number of images in a row of each frame. By default there are about as many rows as columns.
        w_frames: Frames from one seed to the next.
        truncation_psi: Values below 1 move images towards the average image, which trades variety for quality.
        class_idx: For a conditional generator: a class index or name, attributes such as `"sex=f,age=40"`, or the
            whole label vector.
        degree: The degree of the spline through W. 1 gives straight lines.
        wraps: How often the loop is repeated on either side when the spline is fitted, so that its ends meet smoothly.
        points: Points of W, `[N, num_ws, w_dim]`, to pass through in place of seeds. `keyframes` then index them,
            and `truncation_psi` and `class_idx` have no effect.
        path: `spline`, or `circle` for a round trip at constant speed through three keyframes.
        constant_speed: Move evenly through W. A plain spline, as in NVIDIA's code, slows down near each seed.
        audio: An audio file. Its loudness sets the speed, and its onsets briefly move the image. The bass controls the
            coarse styles and the treble the fine ones. The video is then as long as the audio.
        audio_strength: How far onsets move the image.
        fps: Frames per second, which keeps the frames in time with `audio`.

    Returns:
        An iterator over HWC uint8 frames, which supports `len`. Frames are rendered as they are read, for example by
        `write_video`.
    """
    seeds = np.atleast_2d(keyframes if isinstance(keyframes, np.ndarray) else np.array(_limits.listed(keyframes)))
    cells, count = seeds.shape
    if not seeds.size or w_frames < 1:
        raise UserError("A video needs at least one keyframe, and at least one frame from each to the next.")
    _limits.check_grid(cells, image_shape(G), "Choose a smaller --grid.")
    # The spline is fitted to every repetition of the loop in float32, and has as many coefficients in float64.
    need = 12 * (2 * wraps + 1) * seeds.size * G.num_ws * G.w_dim
    _limits.check_memory(need, f"A path through {seeds.size:,} keyframes", "Make several videos with fewer seeds each.")
    order = seeds.T.ravel().tolist()
    if points is None:
        ws = map_seeds(G, order, truncation_psi, class_idx)
    elif min(order) >= 0 and max(order) < len(points):
        ws = torch.as_tensor(points).detach().float()[order]
    else:
        raise UserError(f"With {len(points)} points, the keyframes must be numbers from 0 to {len(points) - 1}.")
    by_cell = ws.cpu().unflatten(0, (count, cells)).transpose(0, 1).numpy()
    timeline = plain_timeline([_routes.loop(cell, path, constant_speed, degree, wraps) for cell in by_cell], w_frames)
    if audio is not None:
        return Film(G, *audio_timeline(G, timeline, audio, fps, audio_strength, keeps_times=False), columns)
    return Film(G, timeline, count * w_frames, columns)


def time_lapse(
    snapshots: Iterable[str | os.PathLike[str]],
    seeds: Sequence[int],
    *,
    columns: int | None = None,
    truncation_psi: float = 1,
    class_idx: Label | None = None,
    device: str | torch.device = "cpu",
) -> Iterator[np.ndarray]:
    """Render a time-lapse of training, which shows the same seeds with each snapshot in turn.

    Args:
        snapshots: Model files, such as `run.snapshots`.
        seeds: Integers from 0 to 2**32 - 1. A seed gives the same image as in NVIDIA's code.
        columns: The number of images in a row of each frame. By default there are about as many rows as columns.
        truncation_psi: Values below 1 move images towards the average image, which trades variety for quality.
        class_idx: For a conditional generator: a class index or name, attributes such as `"sex=f,age=40"`, or the
            whole label vector.
        device: `cpu`, `cuda`, `mps`, or `auto` for the fastest one available.

    Yields:
        One HWC uint8 frame for each snapshot, with the seeds in a grid.
    """
    seeds = _limits.listed(seeds)
    for snapshot in snapshots:
        G = load(snapshot, device)
        _limits.check_grid(len(seeds), image_shape(G), "Give fewer seeds.")
        yield tile(generate(G, seeds, truncation_psi=truncation_psi, class_idx=class_idx), columns)
