"""The memorisation metric's figure: the samples that most resemble copies, beside their nearest training images."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
from torch import Tensor

from dnnlib.notices import _printable
from metrics._copy_report import CopyResults
from metrics._copy_search import REPORTED_NEIGHBOURS, resized

_COLUMNS = 2
_CELL, _GAP, _LINE = 96, 12, 15  # In pixels.


def previews(rgb: Tensor) -> Tensor:
    """Resize NCHW images to fit the figure's cells."""
    height, width = (max(1, side * _CELL // max(rgb.shape[2:])) for side in rgb.shape[2:])
    return resized(rgb, (height, width))


def draw_figure(samples: CopyResults, baseline: CopyResults, preview_of: Callable[[int], Tensor]) -> np.ndarray:
    """Return the figure as HWC pixels. `preview_of` gives the preview of the training image with an index."""
    from matplotlib import get_data_path

    font = PIL.ImageFont.truetype(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 11)
    width, height = (1 + REPORTED_NEIGHBOURS) * _CELL + 2 * _GAP, samples.closest[0].preview.shape[1] + 2 * _LINE + _GAP
    top, rows = 2 * _LINE + 2 * _GAP, -(-len(samples.closest) // _COLUMNS)
    figure = PIL.Image.new("RGB", (_GAP + _COLUMNS * width, top + rows * height), "white")
    draw = PIL.ImageDraw.Draw(figure)
    title = "The samples most like copies, each followed by its nearest training images."
    draw.text((_GAP, _GAP), title, "black", font)
    shares = f"Copies: {samples.share:.1%} of the samples, and {baseline.share:.1%} of the real baseline images."
    draw.text((_GAP, _GAP + _LINE), f"{shares} This check proves no privacy.", "black", font)

    def caption(start: str, name: str) -> str:
        """Join the two texts, and cut off the beginning of a name that is too long."""
        name = _printable(name)
        while font.getlength(start + name) > width - _GAP:
            name = "…" + name[2:]
        return start + name

    for place, (name, match, preview) in enumerate(samples.closest):
        left, y = _GAP + place % _COLUMNS * width, top + place // _COLUMNS * height
        cells = [preview_of(index).flip(2) if mirrored else preview_of(index) for index, mirrored in match.neighbours]
        for column, cell in enumerate([preview, *cells]):
            x = left + column * _CELL + _GAP // 2 * (column > 0)
            figure.paste(PIL.Image.fromarray(cell.permute(1, 2, 0).numpy()), (x, y))
        nearest, is_mirrored = match.neighbours[0]
        finding, colour = ("is a copy of ", "firebrick") if match.score < 1 else ("is nearest to ", "black")
        finding += "the mirrored " * is_mirrored
        for line, text in enumerate([caption("", name), caption(finding, samples.name_of(nearest))]):
            draw.text((left, y + preview.shape[1] + 2 + line * _LINE), text, colour, font)
    return np.asarray(figure)
