"""Distances and scores that are computed from features, which have one row for each image."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

Moments = tuple[np.ndarray, np.ndarray]
"""A mean and a covariance."""

_TILE = 4096


def frechet_distance(a: Moments, b: Moments) -> float:
    """Return the squared Fréchet distance between two Gaussians (Heusel et al. 2017).

    The trace of the square root of the covariances' product is computed from a symmetric matrix with the same
    eigenvalues, so it stays real when there are fewer images than features.
    """
    (mean_a, cov_a), (mean_b, cov_b) = a, b
    variances, axes = np.linalg.eigh(cov_a)
    root = axes * np.sqrt(variances.clip(min=0))
    shared = np.sqrt(np.linalg.eigvalsh(root.T @ cov_b @ root).clip(min=0)).sum()
    return float(np.square(mean_a - mean_b).sum() + cov_a.trace() + cov_b.trace() - 2 * shared)


def kernel_distance(
    real: Tensor, generated: Tensor, subsets: int = 100, subset_size: int = 1000, seed: int = 0
) -> float:
    """The unbiased squared MMD under a cubic kernel, averaged over random subsets (Binkowski et al. 2018)."""
    size, random = min(subset_size, len(real), len(generated)), torch.Generator().manual_seed(seed)

    def mean_kernel(a: Tensor, b: Tensor) -> float:
        values = (a @ b.T / a.shape[1] + 1).pow_(3).cpu().double()
        return float((values.sum() - values.trace()) / (size * (size - 1)) if a is b else values.mean())

    total = 0.0
    for _ in range(subsets):
        x, y = (rows[torch.randperm(len(rows), generator=random)[:size]] for rows in (generated, real))
        total += mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y)
    return total / subsets


def precision_and_recall(
    real: Tensor, generated: Tensor, neighbours: int = 3, device: torch.device | str = "cpu"
) -> tuple[float, float]:
    """Return the fraction of each set that lies in a k-NN ball of the other set (Kynkäänniemi et al. 2019)."""
    real_radii, generated_radii = (_radii(rows, neighbours, device) for rows in (real, generated))
    is_precise, is_recalled = (torch.zeros(len(rows), dtype=torch.bool, device=device) for rows in (generated, real))
    for rows, columns, squared in _tiles(generated, real, device):
        is_precise[rows] |= (squared <= real_radii[columns]).any(1)
        is_recalled[columns] |= (squared <= generated_radii[rows, None]).any(0)
    return int(is_precise.sum()) / len(generated), int(is_recalled.sum()) / len(real)


def _radii(points: Tensor, neighbours: int, device: torch.device | str) -> Tensor:
    """Return each point's squared distance to its k-th nearest neighbour, not counting the point itself."""
    nearest = torch.full((len(points), neighbours + 1), torch.inf, device=device)

    def merge(part: slice, squared: Tensor) -> None:
        nearest[part] = torch.cat([nearest[part], squared], 1).topk(neighbours + 1, largest=False).values

    for rows, columns, squared in _tiles(points, points, device):
        merge(rows, squared)
        if rows != columns:
            merge(columns, squared.T)
    return nearest[:, -1]


def _tiles(a: Tensor, b: Tensor, device: torch.device | str) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yield the matrix of squared distances in tiles. If `a is b`, only tiles on and above the diagonal are made."""
    for top in range(0, len(a), _TILE):
        x = a[(rows := slice(top, top + _TILE))].to(device).float()
        for left in range(top if a is b else 0, len(b), _TILE):
            y = b[(columns := slice(left, left + _TILE))].to(device).float()
            yield rows, columns, torch.addmm(y.square().sum(1), x, y.T, alpha=-2).add_(x.square().sum(1, keepdim=True))


def inception_score(probabilities: Tensor, splits: int = 10) -> tuple[float, float]:
    """The mean and deviation, over consecutive parts, of exp(KL(p(y|x) || p(y))) (Salimans et al. 2016)."""
    parts = probabilities.double().tensor_split([index * len(probabilities) // splits for index in range(1, splits)])
    entropies = [(torch.special.entr(p.mean(0)).sum(), torch.special.entr(p).sum(1).mean()) for p in parts]
    scores = np.exp([float(of_all - of_each) for of_all, of_each in entropies])
    return float(scores.mean()), float(scores.std())
