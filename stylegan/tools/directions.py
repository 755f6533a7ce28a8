"""Directions in W along which pictures change much, found without labels."""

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
    """Move by `amount` standard deviations along direction number `direction` of `method`, in all styles or in some.

    In place of a name, `method` can be directions of your own, [count, num_ws, w_dim] or [count, w_dim]. `amount` then
    multiplies the direction as it is.
    """

    method: str | Tensor | np.ndarray
    direction: int
    amount: float
    styles: Sequence[int] | None = None


def find_directions(G: Generator, method: str = "pca") -> Tensor:
    """Directions in W, [w_dim, w_dim], strongest first. Each is as long as the standard deviation of w along it.

    Args:
        G: The generator.
        method: `pca` gives the principal components of W (Härkönen et al. 2020, GANSpace). `sefa` gives the directions
            that the layers' style weights amplify most (Shen and Zhou 2021).
    """
    if method not in DIRECTION_METHODS:
        raise UserError(f"There is no method {method!r} for directions. Choose from {', '.join(DIRECTION_METHODS)}.")
    covariance = torch.cov(sample_w(G).cpu().double().T).reshape(G.w_dim, G.w_dim)
    axes = torch.linalg.eigh(covariance if method == "pca" else _style_gram(G)).eigenvectors.T.flip(0)
    signs = axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()  # Solvers differ in them.
    deviations = ((axes @ covariance) * axes).sum(1, keepdim=True).clamp(min=0).sqrt()
    return (axes * signs * deviations).float()


def _style_gram(G: Generator) -> Tensor:
    """Over the layers that make features. Those for colour, and StyleGAN3's pose, are left out."""
    weights = [
        layer.affine.weight.detach().cpu().double()
        for name, layer in G.synthesis.named_modules()
        if hasattr(layer, "affine") and not (name.endswith(("torgb", "input")) or getattr(layer, "is_torgb", False))
    ]
    rows = F.normalize(torch.cat(weights), dim=1)
    return rows.T @ rows


def edit_offset(G: Generator, edits: Iterable[Edit], known: dict[str, Tensor] | None = None) -> Tensor:
    """What some edits add to a point of W: [num_ws, w_dim]. `generate` and `synthesize` take it as `offset`.

    Args:
        G: The generator.
        edits: The moves to make. They are summed.
        known: A dictionary in which this generator's directions are kept between calls, since finding them takes time.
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
