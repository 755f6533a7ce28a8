"""Style mixing: some layers take their styles from one seed, and the rest from another (Karras et al. 2019, 3.1)."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from dnnlib.errors import UserError
from stylegan import _limits
from stylegan._protocol import Generator
from stylegan.images import tile
from stylegan.tools._labels import Label
from stylegan.tools._points import one_point
from stylegan.tools.sampling import batch_size, map_seeds, synthesize

Parent = int | str
"""A seed, or the name of a point of W."""

Pair = tuple[Parent, Parent]
"""The parents of a row and of a column."""

_COARSE_STYLES = 7


def style_rows(G: Generator, styles: Sequence[int] | None) -> list[int]:
    """Check `styles` and return them as indices into ws. The default is the first 7, or half if there are no more."""
    if styles is None:
        return list(range(_COARSE_STYLES if G.num_ws > _COARSE_STYLES else max(G.num_ws // 2, 1)))
    if not all(0 <= row < G.num_ws for row in styles):
        raise UserError(f"This network has the styles 0-{G.num_ws - 1}. Choose from those.")
    return list(styles)


def mixed(ws: Tensor, donor: Tensor, rows: Sequence[int]) -> Tensor:
    """Return a copy of `ws` [N, num_ws, w_dim] with the styles at `rows` taken from `donor`."""
    result = ws.clone()
    result[:, list(rows)] = donor[:, list(rows)]
    return result


def pairs_of(rows: Sequence[Parent], columns: Sequence[Parent]) -> list[Pair]:
    """List the images of a mixing grid: each seed paired with itself, then each row with each column."""
    cells = (len(rows) + 1) * (len(columns) + 1)
    _limits.check(cells, _limits.CELLS, f"A grid of {cells:,} images", "Give fewer rows or columns.")
    alone = [(seed, seed) for seed in (*rows, *columns)]
    return list(dict.fromkeys(alone + [(row, column) for row in rows for column in columns]))


def mix_styles(
    G: Generator,
    rows: Sequence[Parent],
    columns: Sequence[Parent],
    styles: Sequence[int] | None = None,
    *,
    truncation_psi: float = 1,
    class_idx: Label | None = None,
    noise_mode: str = "const",
    noise_seed: int | None = None,
    points: Mapping[str, Tensor | np.ndarray] | None = None,
) -> Iterator[tuple[Pair, np.ndarray]]:
    """Mix the styles of each row's seed with those of each column's seed.

    Args:
        G: The generator.
        rows: The seeds that supply most styles.
        columns: The seeds that supply `styles`.
        styles: The indices of the styles to take from the column, where 0 is the coarsest. The default is the first
            seven, or the first half if the network has no more than seven.
        truncation_psi: Values below 1 move images towards the average image, which trades variety for quality.
        class_idx: For a conditional generator: a class index or name, attributes such as `"sex=f,age=40"`, or the
            whole label vector.
        noise_mode: StyleGAN2's noise inputs: `const` for the stored noise, `random` for new noise, or `none`.
        noise_seed: A seed for StyleGAN2's noise, as for `generate`.
        points: Points of W by name, each `[num_ws, w_dim]`, such as projected photographs. Their names can be used in
            `rows` and `columns` in place of seeds. They are not truncated.

    Returns:
        An iterator over `((row, column), image)`, with HWC uint8 images. It starts with each seed unmixed, as `(seed,
        seed)`. To arrange the images in a grid, pass `dict(...)` of it to `mixing_grid`.
    """
    pairs, taken, batch = pairs_of(rows, columns), style_rows(G, styles), batch_size(G)
    parents = dict.fromkeys((*rows, *columns))
    seeds = [parent for parent in parents if not isinstance(parent, str)]
    if unknown := [parent for parent in parents if isinstance(parent, str) and parent not in (points or {})]:
        raise UserError(f"{unknown[0]!r} is neither a seed nor the name of one of the `points`.")
    ws: dict[Parent, Tensor] = {name: one_point(G, w) for name, w in (points or {}).items()}
    if seeds:
        ws.update(zip(seeds, map_seeds(G, seeds, truncation_psi, class_idx).cpu(), strict=True))

    def images() -> Iterator[np.ndarray]:
        for start in range(0, len(pairs), batch):
            sides = zip(*pairs[start : start + batch], strict=True)
            own, donors = (torch.stack([ws[parent] for parent in side]) for side in sides)
            yield from synthesize(G, mixed(own, donors, taken), noise_mode=noise_mode, noise_seed=noise_seed)

    return zip(pairs, images(), strict=True)


def mixing_grid(pictures: Mapping[Pair, np.ndarray], rows: Sequence[Parent], columns: Sequence[Parent]) -> np.ndarray:
    """Arrange the results of `mix_styles` in a grid.

    Args:
        pictures: What `mix_styles` yields, as a dictionary.
        rows: The seeds of the rows.
        columns: The seeds of the columns.

    Returns:
        One HWC image, with the columns' seeds along the top, the rows' seeds down the left, and their mixtures in the
        other cells.
    """
    cells = [np.zeros_like(pictures[rows[0], rows[0]]), *(pictures[column, column] for column in columns)]
    for row in rows:
        cells += [pictures[row, column] for column in (row, *columns)]
    return tile(cells, len(columns) + 1)
