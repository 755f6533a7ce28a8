"""Decodes a stored image into upright sRGB pixels of the size that a recipe asks for."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from dnnlib.errors import InputError, UserError
from stylegan.data import _deep, arrays, codecs, colour, limits
from stylegan.data.errors import BadPicture
from stylegan.data.recipe import MODES, Box, Recipe, Size

Stored = IO[bytes] | np.ndarray | Image.Image
"""An image as a source holds it."""

SCALED, BLACK = "from values in ", "to nearly black"

# JPEG can be reduced while it is decoded, but with a coarse filter. Stopping at this multiple of the final size leaves
# enough to the resize filter to hide that.
_DRAFT_MARGIN = 1.5


class Header(NamedTuple):
    """What is known of an image before it is decoded."""

    size: Size
    channels: int  # 1 for grey, 3 for colour, and one more with transparency.
    is_plain: bool  # It is 8-bit grey, RGB or RGBA.
    value_range: str | None = None
    is_deep: bool = False  # It has more than 8 bits.


def inspect(stored: Stored, name: str) -> Header:
    """Return an image's header, decoding as little as possible. Raises `BadPicture`."""
    with _opened(stored, name) as picture:
        if isinstance(picture, np.ndarray):
            height, width, channels = arrays.as_hwc(picture).shape
            limits.check_pixels((width, height), name)
            is_plain = picture.dtype == np.uint8 and channels in MODES
            value_range = _value_range(picture)
            is_bytes = picture.dtype.kind in "iu" and value_range == "0..255"  # 8-bit values in a wider integer type.
            return Header((width, height), channels, is_plain, value_range, _deep.is_deep(picture) and not is_bytes)
        channels = (1 if colour.is_grey(picture) else 3) + picture.has_transparency_data
        is_deep = _deep.is_deep(picture)
        value_range = _value_range(np.asarray(picture)) if picture.mode == "F" else None
        size = picture.size[::-1] if "exif" in picture.info and _orientation(picture) > 4 else picture.size
        return Header(size, channels, picture.mode == MODES.get(channels), value_range, is_deep)


def _value_range(values: np.ndarray) -> str | None:
    try:
        return arrays.value_range(values)
    except arrays.OutOfRange:
        return arrays.OTHER


def decode(stored: Stored, name: str, recipe: Recipe) -> tuple[np.ndarray, set[str]]:
    """Return pixels of `recipe.shape` and `recipe.dtype`, and the conversions made. Raises `BadPicture`."""
    changes: set[str] = set()
    with _opened(stored, name) as picture:
        if recipe.window or (recipe.bits > 8 and _deep.is_deep(picture)):
            planes = _planes(picture, recipe, changes)
            return _deep.framed(planes, *_placement(planes[0].size, name, recipe, changes), recipe), changes
        if isinstance(picture, np.ndarray):
            picture = _from_array(picture, recipe, changes)
        image, size, extent = _load(picture, recipe, changes)
        box, target = _placement(size, name, recipe, changes)
        image = _with_channels(colour.to_srgb(image, changes), recipe.channels, changes)
        scale = (extent[2] - extent[0]) / size[0]
        left, top, right, bottom = (edge * scale + origin for edge, origin in zip(box, extent[:2] * 2, strict=True))
        image = recipe.frame(image, (left, top, right, bottom), target)
        pixels = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
        return pixels if recipe.bits == 8 else pixels.astype(np.uint16) * 257, changes


def own_values(stored: Stored, name: str) -> _deep.Values:
    """Return an image's stored values, without scaling, rotating or resizing. Raises `BadPicture`."""
    with _opened(stored, name) as picture:
        return _deep.values_of(picture, set())


def _placement(size: Size, name: str, recipe: Recipe, changes: set[str]) -> tuple[Box, Size]:
    if recipe.transform is None and size != recipe.size:
        raise InputError(
            f"{name} is {size[0]}x{size[1]}, not {recipe.size[0]}x{recipe.size[1]}. "
            "Pass resize=True to crop and resize the images."
        )
    box, target = recipe.placement(size)
    changes |= _geometry_changes(size, box, target, recipe)
    return box, target


def _planes(picture: Image.Image | np.ndarray, recipe: Recipe, changes: set[str]) -> list[Image.Image]:
    """Return each channel as an upright floating-point image, with the window applied."""
    values = _deep.values_of(picture, changes)
    arrays.check_finite(values.colours)
    if not (window := recipe.window):
        window = arrays.RANGES[name := arrays.range_to_scale(values.colours, recipe.usual_range)]
        changes.add(f"{SCALED}{name}")
    planes = _deep.to_levels(values, window, recipe.channels, changes)
    if isinstance(picture, np.ndarray) or (orientation := _readable_orientation(picture, changes)) == 1:
        return planes
    changes.add("turned upright")
    return [_upright(plane, orientation) for plane in planes]


def read_picture(path: str | os.PathLike[str], recipe: Recipe) -> np.ndarray:
    """Read one file as a dataset would, giving CHW pixels. Raises `InputError` if it cannot be used."""
    try:
        return decode(Path(path).open("rb"), Path(path).as_posix(), recipe)[0]
    except BadPicture as reason:
        raise InputError(f"Cannot use {path}: it {reason}.") from reason


def has_deep_values(path: str | os.PathLike[str]) -> bool:
    """Whether the file is an image with more than 8 bits per channel."""
    with contextlib.suppress(BadPicture):
        return inspect(Path(path).open("rb"), Path(path).as_posix()).is_deep
    return False


@contextlib.contextmanager
def _opened(stored: Stored, name: str) -> Iterator[Image.Image | np.ndarray]:
    try:
        if isinstance(stored, np.ndarray | Image.Image):
            yield stored
        else:
            with stored:
                yield codecs.open_picture(stored, name)
    except (BadPicture, UserError, MemoryError):
        raise
    except Exception as error:  # A decoder fed arbitrary bytes can fail in any way.
        # A disk error may be temporary, so the image must not be recorded as damaged.
        if isinstance(error, OSError) and error.errno not in (None, 22):
            raise InputError(f"Cannot read {name}: {error.strerror}. Check the disk, and try again.") from error
        raise BadPicture(f"is damaged or cut short ({str(error).strip() or type(error).__name__})") from error


def _from_array(array: np.ndarray, recipe: Recipe, changes: set[str]) -> Image.Image:
    pixels, scaled_from = arrays.to_bytes(arrays.as_hwc(array), recipe.usual_range)
    if scaled_from:
        changes.add(f"{SCALED}{scaled_from}")
        if pixels.max() < 4:
            changes.add(BLACK)
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def _orientation(image: Image.Image) -> int:
    value = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(value) if value in range(1, 9) else 1


def _readable_orientation(image: Image.Image, changes: set[str]) -> int:
    try:
        return _orientation(image)
    except Exception:  # The pixels are intact, and image viewers show them unrotated too.
        changes.add("without their EXIF data, which is damaged")
        return 1


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    """Apply an EXIF orientation. Pillow gets only that tag, because it fails to rewrite many cameras' EXIF data."""
    turned = image.copy()
    turned.info = {}
    turned.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(turned, in_place=True)
    turned.info = image.info
    return turned


def _load(image: Image.Image, recipe: Recipe, changes: set[str]) -> tuple[Image.Image, Size, Box]:
    """Return the upright 8-bit image, its upright size in the file, and the box that its content covers in it.

    A JPEG may be reduced while it is decoded. Its box can then end in the middle of a pixel.
    """
    size, drafted = image.size, None
    if image.format in ("JPEG", "MPO") and recipe.transform not in (None, "center-crop-wide"):
        least = math.ceil(_DRAFT_MARGIN * max(recipe.size))
        drafted = image.draft(None, (least, least))
    image.load()
    if drafted is None:
        size = image.size  # TIFF turns itself upright as it loads.
    width, height = drafted[1][2:] if drafted else size
    orientation = _readable_orientation(image, changes)
    if image.mode in _deep.GREY_MODES:
        image = _from_deep(image, recipe, changes)
    if orientation == 1:
        return image, size, (0, 0, width, height)
    image = _upright(image, orientation)
    changes.add("turned upright")
    if orientation > 4:
        size, width, height = (size[1], size[0]), height, width
    # The partial pixels of a reduced JPEG are at its right and bottom. Rotating a marker shows where they are now.
    corner = np.asarray(_upright(Image.fromarray(np.array([[0, 0], [0, 1]], np.uint8)), orientation))
    left = image.width - width if corner[:, 0].any() else 0
    top = image.height - height if corner[0].any() else 0
    return image, size, (left, top, left + width, top + height)


def _from_deep(image: Image.Image, recipe: Recipe, changes: set[str]) -> Image.Image:
    """Scale a deep grey image to 8 bits. Pillow's own conversion would clip all values above 255."""
    values = np.asarray(image)
    grey = _from_array(
        values.astype(np.uint16) if image.format == "PPM" and image.mode == "I" else values, recipe, changes
    )
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:  # In this TIFF, 0 is white.
        grey = ImageOps.invert(grey)
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _with_channels(image: Image.Image, channels: int, changes: set[str]) -> Image.Image:
    if image.mode.endswith("A") and channels != 4:
        if image.getchannel("A").getextrema()[0] != 255:
            changes.add("put over white")
        backdrop = Image.new(image.mode[:-1], image.size, "white")
        backdrop.paste(image.convert(backdrop.mode), mask=image)
        image = backdrop
    if colour.is_grey(image) != (channels == 1):
        changes.add("from colour to grey" if channels == 1 else "from grey to colour")
    return image if image.mode == MODES[channels] else image.convert(MODES[channels])


def _geometry_changes(size: Size, box: Box, target: Size, recipe: Recipe) -> set[str]:
    width, height = box[2] - box[0], box[3] - box[1]
    done = {
        "cropped": (width, height) != size,
        "reduced": target[0] < width,
        "enlarged": target[0] > width,
        "stretched": recipe.transform != "pad" and abs(math.log(width * target[1] / height / target[0])) > 0.02,
        "padded": target != recipe.shape[:0:-1],
    }
    return {change for change in done if done[change]}
