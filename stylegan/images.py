"""Converting network output to pixels, arranging images in grids, and saving them."""

import contextlib
import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch
from PIL.ExifTags import Base
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from dnnlib.errors import UserError
from dnnlib.files import atomic_write
from stylegan import _limits

_CELLS_BETWEEN_CHECKS = 64
_LOSSY_QUALITY = 95  # For JPEG and WebP.
_DESCRIPTION = Base.ImageDescription


def quantise(images: Tensor) -> Tensor:
    """Convert values in [-1, 1] to uint8."""
    return (127.5 * images + 128).clamp(0, 255).to(torch.uint8)


def to_pixels(images: Tensor) -> np.ndarray:
    """Convert NCHW values in [-1, 1] to an NHWC uint8 array."""
    return quantise(images).movedim(1, -1).cpu().numpy()


def tile(pixels: Iterable[np.ndarray], columns: int | None = None) -> np.ndarray:
    """Arrange images in a grid, row by row.

    Args:
        pixels: HWC images of one shape: an NHWC array, a list, or an iterator such as the one from `generate`.
        columns: The number of images in a row. By default there are about as many rows as columns.

    Returns:
        The grid as one HWC array. Unused cells in the last row are filled with zeros.
    """
    images = []
    for count, image in enumerate(map(np.asarray, pixels), 1):  # The iterator may be endless.
        images.append(image)
        if count % _CELLS_BETWEEN_CHECKS == 0:
            _limits.check_grid(count, image.shape, "Give fewer images.")
    if len(shapes := {image.shape for image in images}) > 1:
        raise UserError(f"The images of a grid must have one shape, not {min(shapes)} and {max(shapes)}.")
    if len(shape := max(shapes, default=())) != 3:
        raise UserError(f"A grid needs one or more HWC images, and these have the shape {[len(images), *shape]}.")
    (height, width, channels), (columns, rows) = shape, _columns_and_rows(len(images), columns)
    _limits.check_grid(columns * rows, shape, "Give fewer images or columns.")
    grid = np.zeros((rows, height, columns, width, channels), np.result_type(*{image.dtype for image in images}))
    for index, image in enumerate(images):
        grid[index // columns, :, index % columns] = image
    return grid.reshape(rows * height, columns * width, channels)


def _columns_and_rows(count: int, columns: int | None) -> tuple[int, int]:
    columns = columns or math.ceil(math.sqrt(count))
    return columns, -(-count // columns)


def enlarge(pixels: np.ndarray, factor: int) -> np.ndarray:
    """Enlarge an HWC image by repeating each pixel `factor` times along both axes."""
    _limits.check_memory(pixels.nbytes * factor**2, f"An image enlarged {factor:,} times", "Enlarge it less.")
    return pixels.repeat(factor, 0).repeat(factor, 1)


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    """Convert HWC greyscale, RGB or RGBA pixels to RGB. Transparent pixels are composited over white."""
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
        raise UserError(f"Expected uint8 pixels of shape [H, W, 1, 3 or 4], not {pixels.dtype} {list(pixels.shape)}.")
    if pixels.shape[2] == 4:
        return (255 - (255 - pixels[:, :, :3]) * (pixels[:, :, 3:] / 255)).round().astype(np.uint8)
    return pixels.repeat(3 // pixels.shape[2], 2)


def save_image(pixels: np.ndarray, path: str | os.PathLike[str], record: Mapping[str, str] | None = None) -> None:
    """Save an image. The file is written atomically, so an interruption never leaves part of one.

    Args:
        pixels: An HWC uint8 array: greyscale, RGB or RGBA. A greyscale image may also be HW.
        path: The file to write. Its suffix selects the format. JPEG has no transparency, so an RGBA image is composited
            over white.
        record: Text metadata to store in the file, by name. A PNG stores each entry as a text chunk. A JPEG or WebP
            stores them all as JSON in its EXIF description.
    """
    if pixels.ndim not in (2, 3):
        raise UserError(
            f"An image has the shape [H, W, C], not {list(pixels.shape)}. Save one image at a time, or combine them "
            "with stylegan.tile."
        )
    pixels = np.atleast_3d(pixels)
    channels = pixels.shape[2]
    if 1 < channels <= 4 and pixels.dtype != np.uint8:
        raise UserError(f"A colour image must be uint8, not {pixels.dtype}. Scale it to 0..255 and convert it first.")
    if channels > 4:
        raise UserError(f"An image file cannot hold {channels} channels. Call the network from Python instead.")
    kind = PIL.Image.registered_extensions().get(Path(path).suffix.lower())
    if kind is None:
        raise UserError(f"{path} does not end in the suffix of an image format. Use .png.")
    if kind == "JPEG" and channels == 4:
        pixels = as_rgb(pixels)
    options: dict[str, Any] = {}
    if kind in ("JPEG", "WEBP"):
        options = {"quality": _LOSSY_QUALITY, "exif": PIL.Image.Exif()}
        options["exif"].update({_DESCRIPTION: json.dumps(record)} if record else {})
    elif kind == "PNG" and record:
        options = {"pnginfo": _text_chunks(record)}
    with atomic_write(path) as file:
        PIL.Image.fromarray(pixels[:, :, 0] if channels == 1 else pixels).save(file, kind, **options)


def _text_chunks(record: Mapping[str, str]) -> PngInfo:
    chunks = PngInfo()
    for name, value in record.items():
        chunks.add_text(name, value.encode(errors="backslashreplace").decode())
    return chunks


def _read_record(path: Path) -> Mapping[Any, Any]:
    """Return the `record` that `save_image` stored in a file, or an empty one if there is none."""
    with contextlib.suppress(OSError, ValueError, TypeError), PIL.Image.open(path) as image:
        return image.info if image.format == "PNG" else dict(json.loads(image.getexif().get(_DESCRIPTION, "{}")))
    return {}
