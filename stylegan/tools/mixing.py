"""Style mixing: some layers follow one seed, and the rest another (Karras et al. 2019, section 3.1)."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from torch import Tensor

from dnnlib.errors import UserError
from stylegan._protocol import Generator
from stylegan.images import tile
from stylegan.tools.sampling import map_seeds, synthesize

Pair = tuple[int, int]
"""The seeds of a row and of a column."""

_COARSE = 7


def style_rows(G: Generator, styles: Sequence[int] | None) -> list[int]:
    """`styles` as rows of this network's ws. By default, the first seven."""
    if styles is None:
        return list(range(min(_COARSE, G.num_ws)))
    if not all(0 <= row < G.num_ws for row in styles):
        raise UserError(f"This network has the styles 0-{G.num_ws - 1}. Choose from those.")
    return list(styles)


def mixed(ws: Tensor, donor: Tensor, rows: Sequence[int]) -> Tensor:
    """`ws` [N, num_ws, w_dim] with these rows taken from `donor`."""
    result = ws.clone()
    result[:, list(rows)] = donor[:, list(rows)]
    return result


def pairs_of(rows: Sequence[int], columns: Sequence[int]) -> list[Pair]:
    """Each seed with itself, then each row with each column."""
    alone = [(seed, seed) for seed in (*rows, *columns)]
    return list(dict.fromkeys(alone + [(row, column) for row in rows for column in columns]))


def mix_styles(
    G: Generator,
    rows: Sequence[int],
    columns: Sequence[int],
    styles: Sequence[int] | None = None,
    *,
    truncation_psi: float = 1,
    class_idx: int | str | None = None,
    noise_mode: str = "const",
) -> Iterator[tuple[Pair, np.ndarray]]:
    """A picture for each of `pairs_of`: the row's seed, with the `styles` of the column's."""
    pairs, taken = pairs_of(rows, columns), style_rows(G, styles)
    ws, donors = (map_seeds(G, seeds, truncation_psi, class_idx) for seeds in zip(*pairs, strict=True))
    return zip(pairs, synthesize(G, mixed(ws, donors, taken), noise_mode=noise_mode), strict=True)


def mixing_grid(pictures: Mapping[Pair, np.ndarray], rows: Sequence[int], columns: Sequence[int]) -> np.ndarray:
    """The columns' seeds along the top, the rows' down the left, and their mixtures between."""
    cells = [np.zeros_like(pictures[rows[0], rows[0]]), *(pictures[column, column] for column in columns)]
    for row in rows:
        cells += [pictures[row, column] for column in (row, *columns)]
    return tile(cells, len(columns) + 1)
