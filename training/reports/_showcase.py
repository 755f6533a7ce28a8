"""What a finished run has to show: samples that are large enough to look at, and a short morph."""

from collections.abc import Iterator

import numpy as np
import torch

from stylegan._protocol import Generator
from stylegan._shapes import image_size
from stylegan.images import enlarge, tile
from stylegan.tools.sampling import latents, synthesize

_LEAST_CELL, _GRID_WIDTH = 96, 1152  # In pixels.
_MORPH_COLUMNS, _MORPH_ROWS, _KEYFRAMES, _FRAMES_BETWEEN = 4, 2, 5, 15
MORPH_FPS = 16


class Showcase:
    """Untruncated samples of the first seeds, not curated. The cells take their labels from `labels` [N, c_dim]."""

    def __init__(self, G: Generator, labels: torch.Tensor) -> None:
        self._G, self._labels = G, labels
        self._scale = max(_LEAST_CELL // max(image_size(G)), 1)
        self._columns = max(_GRID_WIDTH // (self._scale * image_size(G)[0]), 2)

    def samples(self) -> np.ndarray:
        count = self._columns * max(2 * self._columns // 3, 1)
        return self._grid(self._ws(count, count), self._columns)

    def morph(self) -> Iterator[np.ndarray]:
        """Each cell keeps its label, and moves in a loop."""
        columns = min(_MORPH_COLUMNS, self._columns)
        cells = columns * _MORPH_ROWS
        keyframes = self._ws(_KEYFRAMES * cells, cells).unflatten(0, (_KEYFRAMES, cells))
        for start, end in zip(keyframes, keyframes.roll(-1, 0), strict=True):
            for step in np.linspace(0, np.pi, _FRAMES_BETWEEN, endpoint=False):
                yield self._grid(start.lerp(end, (1 - np.cos(step)) / 2), columns)

    @torch.no_grad()
    def _ws(self, count: int, cells: int) -> torch.Tensor:
        device = next(self._G.parameters()).device
        z = latents(range(count), self._G.z_dim)
        c = self._labels[torch.arange(count) % cells * len(self._labels) // cells]
        return self._G.mapping(z.to(device), c.to(device))

    def _grid(self, ws: torch.Tensor, columns: int) -> np.ndarray:
        return enlarge(tile(synthesize(self._G, ws), columns), self._scale)
