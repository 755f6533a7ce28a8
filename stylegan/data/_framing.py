"""How a model's training pictures were brought to their shape, so that a picture to project can be framed alike.

A framing is a plain list, since model files and `dataset.json` hold it: the transform, the colour of the padding, and
for `center-crop-wide` the strip's height as a share of its width. Cropping to the centre is the default, and has none.
"""

import contextlib
import zipfile
import zlib
from typing import Any

from dnnlib import text
from dnnlib.errors import UserError
from stylegan._shapes import image_size
from stylegan.choices import TRANSFORMS
from stylegan.data.errors import BadPicture
from stylegan.data.recipe import Recipe
from stylegan.data.sources.base import Source
from stylegan.data.sources.trees import Tree
from stylegan.data.survey import Survey, _check_padding

KEY = "framing"

_WIDE, _USUAL_STRIP = "center-crop-wide", 0.75


def of_recipe(recipe: Recipe, survey: Survey) -> list[Any] | None:
    """`None` also if the pictures had the right proportions already, since the transform then tells nothing."""
    width, height = recipe.size
    were_alike = all(w * height == h * width for w, h in survey.tally("size"))
    if recipe.transform in (None, "center-crop") or (were_alike and recipe.transform != _WIDE):
        return None
    return [recipe.transform, recipe.padding, height / width if recipe.transform == _WIDE else None]


def recorded_in(source: Source) -> list[Any] | None:
    """What `export_dataset` has noted in a prepared set. Faults in that file are for the reader of labels to report."""
    if isinstance(source, Tree) and (file := source.json_file(source.names)):
        with contextlib.suppress(BadPicture, OSError, zipfile.BadZipFile, zlib.error), source.open_file(file) as stream:
            if f'"{KEY}"'.encode() in (data := stream.read()) and isinstance(
                found := text.parse(data, "JSON", file), dict
            ):
                return found[KEY] if _is_framing(found.get(KEY)) else None
    return None


def _is_framing(value: Any) -> bool:
    match value:
        case [str(transform), str() | None, float() | None as strip]:
            return transform in TRANSFORMS and (strip is None or 0 < strip <= 1)
    return False


def recipe_for(G: Any, channels: int, transform: str | None, padding: str | None) -> Recipe:
    """The generator's own framing, apart from what is given here."""
    own, colour, strip = G.framing if _is_framing(getattr(G, KEY, None)) else ("center-crop", None, None)
    if (transform := transform or own) not in TRANSFORMS:
        raise UserError(f"There is no transform {transform!r}. Choose from {', '.join(TRANSFORMS)}.")
    _check_padding(padding := padding or (colour if transform == own else None), transform)
    width, height = image_size(G)
    if transform == _WIDE and width != height:
        raise UserError(
            f"{_WIDE} puts black bars on a square, and this network draws {width}x{height}. Choose another."
        )
    size = width, max(round(width * (strip or _USUAL_STRIP)), 1) if transform == _WIDE else height
    return Recipe(size, channels, transform, padding=padding)
