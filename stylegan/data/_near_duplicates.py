"""Finds images that differ only in size, compression or exposure."""

import functools
from collections.abc import Callable

import numpy as np
from PIL import Image

from dnnlib.parallel import ordered_map

_SIDE, _SKETCH_SIDE = 16, 4

# Distances are between thumbnails whose mean is 0 and whose contrast is 1. The limits were chosen on photographs of
# flowers, and on emoji faces that differ in little but their mouths.
_MEAN_DISTANCE, _PEAK_DISTANCE, _SKETCH_DISTANCE = 0.13, 0.6, 0.08
_LEAST_CONTRAST, _EXPOSURE = 8, 32  # In levels out of 255.
_PATIENCE = 4  # The search around an image stops after this many neighbours in a row that are not duplicates.


def find_near_duplicates(read: Callable[[int], np.ndarray], preferred: np.ndarray, span: int = 255) -> dict[int, int]:
    """Map each near-duplicate to the image that is kept in its place.

    Only a 4x4 sketch of each image stays in memory. Images with similar sketches are then compared as 16x16
    thumbnails.

    Args:
        read: Returns the CHW pixels of an image, given its index.
        preferred: The indices of all images, with those that should be kept first.
        span: How many of the 255 levels the dataset uses. Without it, all images of a dark dataset would look alike.
    """
    from scipy.spatial import cKDTree

    @functools.lru_cache(4096)
    def thumbnail(rank: int) -> np.ndarray:
        pixels = read(int(preferred[rank]))
        planes = pixels.astype(np.float32) * (255 / np.iinfo(pixels.dtype).max * 255 / span)
        return np.array([Image.fromarray(plane).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR) for plane in planes])

    def sketch(rank: int) -> np.ndarray:
        step = _SIDE // _SKETCH_SIDE
        return _pattern(thumbnail(rank)).reshape(-1, _SKETCH_SIDE, step, _SKETCH_SIDE, step).mean((0, 2, 4)).ravel()

    count = len(preferred)
    sketches = np.fromiter(ordered_map(sketch, range(count), "Comparing"), (np.float64, _SKETCH_SIDE**2), count)
    tree, radius = cKDTree(sketches), _SKETCH_DISTANCE * _SKETCH_SIDE
    found: dict[int, int] = {}
    for rank in range(count):
        asked, seen, misses = 2 * _PATIENCE, 0, 0
        while rank not in found and misses < _PATIENCE and seen < asked:
            neighbours = tree.query(sketches[rank], asked, distance_upper_bound=radius)[1]
            for other in neighbours[seen:].tolist():
                if rank < other < count and other not in found and misses < _PATIENCE:
                    is_alike = _are_alike(thumbnail(rank), thumbnail(other))
                    found |= {other: rank} if is_alike else {}
                    misses = 0 if is_alike else misses + 1
            seen, asked = asked, asked * (4 if neighbours[-1] < count else 1)
    return dict(sorted((int(preferred[copy]), int(preferred[original])) for copy, original in found.items()))


def _pattern(thumbnail: np.ndarray) -> np.ndarray:
    return (thumbnail - thumbnail.mean()) / max(float(thumbnail.std()), _LEAST_CONTRAST)


def _are_alike(one: np.ndarray, other: np.ndarray) -> bool:
    difference = np.abs(_pattern(one) - _pattern(other))
    is_close = np.square(difference).mean() < _MEAN_DISTANCE**2 and difference.max() < _PEAK_DISTANCE
    return bool(is_close and np.abs(one - other).mean() < _EXPOSURE)
