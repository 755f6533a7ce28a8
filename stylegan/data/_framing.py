"""Records how a model's training images were cropped or padded, so that projection can treat its target alike.

A framing is a plain list, since model files and `dataset.json` store it: the transform, the colour of the padding, and
for `center-crop-wide` the strip's height as a fraction of its width. The default, a centre crop, is not recorded.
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
    """Return the framing, or `None` for a centre crop or if the images already had the right aspect ratio."""
    width, height = recipe.size
    were_alike = all(w * height == h * width for w, h in survey.tally("size"))
    if recipe.transform in (None, "center-crop") or (were_alike and recipe.transform != _WIDE):
        return None
    return [recipe.transform, recipe.padding, height / width if recipe.transform == _WIDE else None]


def recorded_in(source: Source) -> list[Any] | None:
    """Return the framing that `export_dataset` stored in `dataset.json`. Errors are left to the label reader."""
    if isinstance(source, Tree) and (file := source.json_file(source.names)):
        with contextlib.suppress(BadPicture, OSError, zipfile.BadZipFile, zlib.error), source.open_file(file) as stream:
            data = stream.read()
            found = text.parse(data, "JSON", file) if f'"{KEY}"'.encode() in data else None
            if isinstance(found, dict) and _is_framing(found.get(KEY)):
                return found[KEY]
    return None


def _is_framing(value: Any) -> bool:
    match value:
        case [str(transform), str() | None, float() | None as strip]:
            return transform in TRANSFORMS and (strip is None or 0 < strip <= 1)
    return False


def recipe_for(G: Any, channels: int, transform: str | None, padding: str | None) -> Recipe:
    """Return the recipe that frames an image like the generator's training data, unless the arguments differ."""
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
