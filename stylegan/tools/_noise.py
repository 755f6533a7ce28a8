"""StyleGAN2's noise inputs from a seed, independent of the batch size, the device and PyTorch's random state."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from stylegan._protocol import Generator


def _noisy_layers(synthesis: Any) -> list[Any]:
    return [part for part in synthesis.modules() if hasattr(part, "noise_const") and getattr(part, "use_noise", True)]


def has_noise(G: Generator) -> bool:
    return bool(_noisy_layers(G.synthesis))


class SeededNoise:
    """A copy of `G.synthesis` that shares its parameters but not its noise, because other threads may be using `G`."""

    def __init__(self, G: Generator, seed: int, is_shared: bool) -> None:
        self._synthesis = copy.deepcopy(G.synthesis, {id(parameter): parameter for parameter in G.parameters()})
        self._seed, self._is_shared = seed, is_shared
        if is_shared:
            self._fill([[seed]])

    def synthesize(self, ws: Tensor, numbers: Sequence[int]) -> Tensor:
        """Synthesise images. Unless the noise is shared, each image's noise depends on its entry in `numbers`."""
        if not self._is_shared:
            self._fill([[self._seed, number] for number in numbers])
        return self._synthesis(ws, noise_mode="const")

    def _fill(self, keys: list[list[int]]) -> None:
        sources = [np.random.RandomState(key) for key in keys]
        for layer in _noisy_layers(self._synthesis):
            maps = np.stack([source.standard_normal(layer.noise_const.shape[-2:]) for source in sources])
            layer.noise_const = layer.noise_const.new_tensor(maps[0] if len(keys) == 1 else maps[:, None])
