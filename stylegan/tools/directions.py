"""Editing images along directions in W, and finding such directions without labels."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dnnlib.errors import UserError
from stylegan._protocol import Generator
from stylegan.choices import DIRECTION_METHODS
from stylegan.tools.mixing import style_rows
from stylegan.tools.sampling import sample_w


class Edit(NamedTuple):
    """A move along a direction in W. `edit_offset` turns edits into a tensor, and a `Keyframe` can have them too.

    Attributes:
        method: `pca` or `sefa`, as for `find_directions`. It can also be your own directions, as an array `[count,
            num_ws, w_dim]` or `[count, w_dim]`.
        direction: The index of the direction. For `pca` and `sefa`, 0 is the strongest.
        amount: How far to move, in standard deviations of w. Your own directions are multiplied by it as they are.
        styles: The indices of the styles to change, from coarse to fine. By default all are changed.
    """

    method: str | Tensor | np.ndarray
    direction: int
    amount: float
    styles: Sequence[int] | None = None


def find_directions(G: Generator, method: str = "pca") -> Tensor:
    """Find the directions in W along which images change most. This needs no labels.

    Args:
        G: The generator.
        method: `pca` gives the principal components of W (Härkönen et al. 2020, GANSpace). `sefa` gives the directions
            that the layers' style weights amplify most (Shen and Zhou 2021).

    Returns:
        A tensor `[w_dim, w_dim]` with one direction in each row, the strongest first. The length of each is the
        standard deviation of w along it.
    """
    if method not in DIRECTION_METHODS:
        raise UserError(f"There is no method {method!r} for directions. Choose from {', '.join(DIRECTION_METHODS)}.")
    covariance = torch.cov(sample_w(G).cpu().double().T).reshape(G.w_dim, G.w_dim)
    axes = torch.linalg.eigh(covariance if method == "pca" else _style_gram(G)).eigenvectors.T.flip(0)
    signs = axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()  # Eigensolvers differ in their signs.
    deviations = ((axes @ covariance) * axes).sum(1, keepdim=True).clamp(min=0).sqrt()
    return (axes * signs * deviations).float()


def _style_gram(G: Generator) -> Tensor:
    """Return the Gram matrix of the layers' affine weights, without the toRGB layers and StyleGAN3's input layer."""
    weights = [
        layer.affine.weight.detach().cpu().double()
        for name, layer in G.synthesis.named_modules()
        if hasattr(layer, "affine") and not (name.endswith(("torgb", "input")) or getattr(layer, "is_torgb", False))
    ]
    rows = F.normalize(torch.cat(weights), dim=1)
    return rows.T @ rows


def edit_offset(G: Generator, edits: Iterable[Edit], known: dict[str, Tensor] | None = None) -> Tensor:
    """Compute the offset in W that applies some edits.

    Args:
        G: The generator.
        edits: The moves to make. They are summed.
        known: A dictionary that caches this generator's directions between calls, since finding them takes time.

    Returns:
        A tensor `[num_ws, w_dim]`, which `generate`, `synthesize` and `generate_set` take as `offset`.
    """
    known, offset = {} if known is None else known, torch.zeros(G.num_ws, G.w_dim)
    for method, direction, amount, styles in edits:
        if isinstance(method, str):
            if not 0 <= direction < G.w_dim:
                raise UserError(f"This network has the directions {method}0 to {method}{G.w_dim - 1}.")
            if method not in known:
                known[method] = find_directions(G, method)
            step = known[method][direction]
        else:
            step = _own_direction(G, torch.as_tensor(method), direction)
        rows = slice(None) if styles is None else style_rows(G, styles)
        offset[rows] += amount * step.expand_as(offset)[rows]
    return offset


def _own_direction(G: Generator, directions: Tensor, number: int) -> Tensor:
    if directions.shape[1:] not in ((G.w_dim,), (1, G.w_dim), (G.num_ws, G.w_dim)):
        raise UserError(
            f"This network takes directions of shape [count, {G.num_ws}, {G.w_dim}] or [count, {G.w_dim}], "
            f"not {list(directions.shape)}. Use the network that they were found for."
        )
    if not 0 <= number < len(directions):
        raise UserError(f"There is no direction {number} among these {len(directions)}. They count from 0.")
    return directions[number].detach().float().cpu()
