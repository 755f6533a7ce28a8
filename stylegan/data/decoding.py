"""From the bytes of a picture file to pixels."""

import io

import numpy as np
import PIL.Image
import PIL.ImageOps

from dnnlib.errors import InputError

_MODES = {"1": "L", "L": "L", "LA": "RGBA", "P": "RGB", "PA": "RGBA", "RGB": "RGB", "RGBA": "RGBA"}


def is_image(name: str) -> bool:
    """Whether a relative path names a picture. Hidden files, and the copies that macOS adds to archives, do not."""
    kind = PIL.Image.registered_extensions().get("." + name.rpartition(".")[2].lower())
    hidden = any(part == "__MACOSX" or (part.startswith(".") and part != ".") for part in name.split("/"))
    return "." in name and kind in PIL.Image.OPEN and not hidden


def decode(data: bytes, name: str, side: int | None = None) -> np.ndarray:
    """Upright uint8 CHW pixels: grey, RGB or RGBA. With `side`, the central square, resized to that."""
    try:
        with PIL.Image.open(io.BytesIO(data)) as stored:
            image = PIL.ImageOps.exif_transpose(stored)
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        reason = "its format is unknown" if isinstance(error, PIL.UnidentifiedImageError) else error
        raise InputError(f"Cannot decode {name}: {reason}. Replace or remove it.") from error
    if image.mode not in _MODES:
        raise InputError(f"{name} has pixels of type {image.mode}. Save it as 8-bit grey, RGB or RGBA.")
    image = image.convert("RGBA" if "transparency" in image.info else _MODES[image.mode])
    if side is not None and image.size != (side, side):
        image = PIL.ImageOps.fit(image, (side, side), PIL.Image.Resampling.LANCZOS)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
