"""Giving each image a direction in the latent space, so that similar images get neighbouring ones."""

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

_THUMBNAIL_SIDE = 16
_LLOYD_SAMPLES, _LLOYD_ROUNDS = 8192, 12


def place(pixels: Tensor, groups: Tensor, dimensions: int) -> Tensor:
    """Unit vectors [N, dimensions]. The images of each group are spread evenly over the whole sphere."""
    random, directions = torch.Generator().manual_seed(0), torch.empty(len(pixels), dimensions)
    window = max(min(pixels.shape[2:]) // _THUMBNAIL_SIDE, 1)
    thumbnails = torch.cat([F.avg_pool2d(part.float(), window).flatten(1) for part in pixels.split(16)])
    for group in groups.unique():
        members = groups == group
        codes = _principal_codes(thumbnails[members], dimensions)
        points = _even_points(len(codes), dimensions, random)
        _, chosen = linear_sum_assignment((codes @ points.T).numpy(), maximize=True)
        directions[members] = points[chosen]
    return directions


def _principal_codes(vectors: Tensor, dimensions: int) -> Tensor:
    """Unit vectors of the first principal components, half whitened so that the lesser ones count too."""
    scores, deviations, _ = torch.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    codes = (scores * deviations.sqrt())[:, :dimensions]
    return F.normalize(F.pad(codes, (0, dimensions - codes.shape[1])))


def _even_points(count: int, dimensions: int, random: torch.Generator) -> Tensor:
    """Lloyd's method: each point moves towards the middle of the directions that are nearest to it."""
    points = F.normalize(torch.randn(count, dimensions, generator=random))
    for _ in range(_LLOYD_ROUNDS):
        samples = torch.randn(_LLOYD_SAMPLES, dimensions, generator=random)
        points = F.normalize((4 * points).index_add(0, (samples @ points.T).argmax(1), F.normalize(samples)))
    return points
