"""Style mixing: some layers follow one seed, and the rest another (Karras et al. 2019, section 3.1)."""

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

_COARSE = 7


def style_rows(G: Generator, styles: Sequence[int] | None) -> list[int]:
    """`styles` as rows of this network's ws. By default the first seven, or half of a network that has no more."""
    if styles is None:
        return list(range(_COARSE if G.num_ws > _COARSE else max(G.num_ws // 2, 1)))
    if not all(0 <= row < G.num_ws for row in styles):
        raise UserError(f"This network has the styles 0-{G.num_ws - 1}. Choose from those.")
    return list(styles)


def mixed(ws: Tensor, donor: Tensor, rows: Sequence[int]) -> Tensor:
    """`ws` [N, num_ws, w_dim] with these rows taken from `donor`."""
    result = ws.clone()
    result[:, list(rows)] = donor[:, list(rows)]
    return result


def pairs_of(rows: Sequence[Parent], columns: Sequence[Parent]) -> list[Pair]:
    """Each seed with itself, then each row with each column."""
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
    """Yield `((row, column), image)` for each seed alone, and for each row's seed with some styles of each column's.

    Args:
        G: The generator.
        rows: The seeds that supply most styles.
        columns: The seeds that supply `styles`.
        styles: Which styles to take from the column, counted from the coarsest. By default the first seven, or
            the first half if the network has no more than those.
        truncation_psi: Below 1, images move towards the average one, which trades variety for quality.
        class_idx: For a conditional generator: a class by number or by name, attributes such as `"sex=f,age=40"`,
            or the whole vector.
        noise_mode: StyleGAN2's fine detail: `const`, `random` or `none`.
        noise_seed: Makes StyleGAN2's noise from this seed.
        points: Points of W, [num_ws, w_dim], by name, such as projected photographs. Their names can stand in place
            of seeds, and they are not truncated.
    """
    pairs, taken, batch = pairs_of(rows, columns), style_rows(G, styles), batch_size(G)
    parents = dict.fromkeys((*rows, *columns))
    seeds = [parent for parent in parents if not isinstance(parent, str)]
    if unknown := [parent for parent in parents if isinstance(parent, str) and parent not in (points or {})]:
        raise UserError(f"{unknown[0]!r} is neither a seed nor the name of one of the `points`.")
    ws: dict[Parent, Tensor] = {name: one_point(G, w) for name, w in (points or {}).items()}
    if seeds:
        ws.update(zip(seeds, map_seeds(G, seeds, truncation_psi, class_idx).cpu(), strict=True))

    def pictures() -> Iterator[np.ndarray]:
        for start in range(0, len(pairs), batch):
            sides = zip(*pairs[start : start + batch], strict=True)
            own, donors = (torch.stack([ws[parent] for parent in side]) for side in sides)
            yield from synthesize(G, mixed(own, donors, taken), noise_mode=noise_mode, noise_seed=noise_seed)

    return zip(pairs, pictures(), strict=True)


def mixing_grid(pictures: Mapping[Pair, np.ndarray], rows: Sequence[Parent], columns: Sequence[Parent]) -> np.ndarray:
    """One image with the columns' seeds along the top, the rows' down the left, and their mixtures between.

    Args:
        pictures: What `mix_styles` yields, as a dictionary.
        rows: The seeds of the rows.
        columns: The seeds of the columns.
    """
    cells = [np.zeros_like(pictures[rows[0], rows[0]]), *(pictures[column, column] for column in columns)]
    for row in rows:
        cells += [pictures[row, column] for column in (row, *columns)]
    return tile(cells, len(columns) + 1)
