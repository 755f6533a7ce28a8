"""Accumulating the features of many images, or only their mean and covariance."""

import os
import pickle
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dnnlib.files import atomic_write
from stylegan.formats.safe_pickle import load_data
from torch_utils import distributed


class FeatureStats:
    """Accumulates up to `max_items` rows of features. With only `capture_mean_cov`, its memory use is constant."""

    def __init__(
        self,
        capture_all: bool = False,
        capture_mean_cov: bool = False,
        max_items: int | None = None,
        *,
        half: bool = False,
    ) -> None:
        self.capture_all, self.capture_mean_cov = capture_all, capture_mean_cov
        self.max_items, self.half = max_items, half
        self.num_items, self.num_features = 0, 0
        self.all_features: list[np.ndarray] = []
        self.raw_mean, self.raw_cov = np.zeros(0), np.zeros((0, 0))  # Sums of x and of its outer product.

    def is_full(self) -> bool:
        return self.max_items is not None and self.num_items >= self.max_items

    def append(self, x: np.ndarray) -> None:
        rows = np.asarray(x, np.float32)[: None if self.max_items is None else max(self.max_items - self.num_items, 0)]
        if not self.num_features:
            self.num_features = width = rows.shape[1]
            if self.capture_mean_cov:
                self.raw_mean, self.raw_cov = np.zeros(width), np.zeros((width, width))
        self.num_items += len(rows)
        if self.capture_all:
            self.all_features.append(rows.astype(np.float16 if self.half else np.float32))
        if self.capture_mean_cov:
            exact = torch.from_numpy(rows.astype(np.float64))
            self.raw_mean += exact.sum(0).numpy()
            torch.from_numpy(self.raw_cov).addmm_(exact.T, exact)

    def append_torch(self, x: Tensor, num_gpus: int = 1, rank: int = 0) -> None:
        """Append the rows of all ranks, interleaved. Every rank must call this with the same number of rows."""
        rows = x.detach().float().cpu().numpy()
        if num_gpus > 1:
            by_rank = distributed.from_all(rows, "the ranks' features", patiently=True)
            rows = np.stack(by_rank, axis=1).reshape(-1, rows.shape[1])
        self.append(rows)

    def get_all(self) -> np.ndarray:
        if len(self.all_features) != 1:
            self.all_features = [np.concatenate(self.all_features)]
        return self.all_features[0]

    def get_all_torch(self) -> Tensor:
        return torch.from_numpy(self.get_all())

    def get_mean_cov(self) -> tuple[np.ndarray, np.ndarray]:
        """The covariance is divided by N, as in the reference, and not by N - 1."""
        mean = self.raw_mean / self.num_items
        return mean, self.raw_cov / self.num_items - np.outer(mean, mean)

    def save(self, pkl_file: str | os.PathLike[str]) -> None:
        with atomic_write(pkl_file) as file:
            pickle.dump(vars(self), file, 4)

    @classmethod
    def load(cls, pkl_file: str | os.PathLike[str]) -> Self:
        stats = cls()
        with Path(pkl_file).open("rb") as file:
            vars(stats).update(load_data(file))
        return stats
