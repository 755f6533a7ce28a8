"""The order in which training sees a dataset."""

import itertools
from collections.abc import Iterator, Sized

import numpy as np
from torch.utils.data import Sampler


class InfiniteSampler(Sampler[int]):
    """Cycles endlessly through a permutation of the dataset that is reshuffled as it goes, so there are no epochs.

    After an item is used, it swaps places with one of the `window_size * len(dataset)` items before it. All ranks
    follow the same stream from position `start`, and take its items in turn.
    """

    def __init__(
        self,
        dataset: Sized,
        rank: int = 0,
        num_replicas: int = 1,
        shuffle: bool = True,
        seed: int = 0,
        window_size: float = 0.5,
        *,
        start: int = 0,
    ) -> None:
        if len(dataset) == 0:
            raise ValueError("cannot sample from an empty dataset")
        if not 0 <= rank < num_replicas or not 0 <= window_size <= 1:
            raise ValueError("rank must be below num_replicas, and window_size between 0 and 1")
        self.dataset, self.rank, self.num_replicas = dataset, rank, num_replicas
        self.shuffle, self.seed, self.window_size, self.start = shuffle, seed, window_size, start

    def __iter__(self) -> Iterator[int]:
        return itertools.islice(self._stream(), self.start + self.rank, None, self.num_replicas)

    def _stream(self) -> Iterator[int]:
        count = len(self.dataset)
        random = np.random.RandomState(self.seed)
        items = random.permutation(count).tolist() if self.shuffle else list(range(count))
        reach = round(count * self.window_size) if self.shuffle else 0
        while True:
            distances = random.randint(reach, size=count).tolist() if reach > 1 else [0] * count
            for here, distance in enumerate(distances):
                yield items[here]
                items[here], items[here - distance] = items[here - distance], items[here]
