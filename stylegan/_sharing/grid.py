"""The grid of samples on a model card."""

from typing import Any, NamedTuple

import numpy as np

from stylegan import _attributes
from stylegan._protocol import Generator
from stylegan._shapes import image_size
from stylegan.images import enlarge, tile
from stylegan.tools._labels import assorted_labels
from stylegan.tools.sampling import generate

_MAX_COLUMNS, _MAX_ROWS = 8, 8
_MIN_WIDTH, _MAX_WIDTH = 768, 2048  # In pixels. The text column of a model card is about as wide as the minimum.


class Grid(NamedTuple):
    pixels: np.ndarray
    seeds: range  # The seeds of the whole grid or, if there are labels, of each row.
    labels: list[Any]  # The label of each row, as `class_idx` takes it.


def sample_grid(G: Generator, truncation_psi: float) -> Grid:
    """Generate an uncurated grid of the first seeds. If there are more than four channels, it shows the first."""
    columns = int(np.clip(_MAX_WIDTH // image_size(G)[0], 2, _MAX_COLUMNS))
    labels = _row_labels(G, columns // 2)
    seeds = range(columns if labels else columns * (columns // 2))
    rows = (generate(G, seeds, truncation_psi=truncation_psi, class_idx=label) for label in labels or [None])
    pixels = tile((image if G.img_channels <= 4 else image[:, :, :1] for row in rows for image in row), columns)
    return Grid(enlarge(pixels, -(-_MIN_WIDTH // pixels.shape[1])), seeds, labels)


def _row_labels(G: Generator, usual_rows: int) -> list[Any]:
    """Choose a label for each row: the first classes, and for numeric attributes values across the data's range."""
    if not (attributes := _attributes.vector_attributes(G)):
        return list(getattr(G, "class_names", None) or range(G.c_dim))[:_MAX_ROWS]
    if _attributes.is_raw(attributes):
        return [[_rounded(value) for value in vector] for vector in assorted_labels(G, usual_rows).tolist()]
    count = min(max(2, usual_rows, *(len(one.get("classes", ())) for one in attributes)), _MAX_ROWS)

    def value(attribute: _attributes.Attribute, row: int) -> Any:
        if "classes" in attribute:
            return attribute["classes"][row % len(attribute["classes"])]
        low, high = attribute["min"], attribute["max"]
        return min(max(_rounded(low + (high - low) * (row + 0.5) / count), low), high)

    return [{one["name"]: value(one, row) for one in attributes} for row in range(count)]


def _rounded(number: float) -> float:
    """Round to four digits, so that the card can state exactly the value that the images were generated with."""
    return float(f"{number:.4g}")
