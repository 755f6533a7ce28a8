"""Converts any of Pillow's modes and colour profiles to 8-bit sRGB."""

import functools
import io

import numpy as np
from PIL import Image, ImageCms

_GREY = ("1", "L", "LA", "La", "I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_ODD_MODES = {"1": "1-bit", "P": "palette", "PA": "palette", "CMYK": "CMYK", "LAB": "Lab", "YCbCr": "YCbCr"}


def is_grey(image: Image.Image) -> bool:
    return image.mode in _GREY


def to_srgb(image: Image.Image, changes: set[str]) -> Image.Image:
    """Return `image` as sRGB in mode L, LA, RGB or RGBA. Each conversion made is described in `changes`."""
    profile = None if is_grey(image) else image.info.get("icc_profile")
    if image.mode in _ODD_MODES:
        changes.add(f"from {_ODD_MODES[image.mode]}")
    plain = ("L" if is_grey(image) else "RGB") + "A" * image.has_transparency_data
    if image.mode != plain and not (profile and image.mode == "CMYK"):
        image, profile = image.convert(plain), None if image.mode == "LAB" else profile
    if profile:
        try:
            if transform := _transform(profile, image.mode):
                image = transform.apply(image)
                changes.add("from a colour profile to sRGB")
        except (ImageCms.PyCMSError, OSError, TypeError):
            changes.add("without their colour profile, which is damaged or does not fit")
    return image if image.mode == plain else image.convert(plain)


@functools.lru_cache(32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB, or `None` if the profile is sRGB under another name, as most are."""
    source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB" if mode == "CMYK" else mode)
    if mode == "CMYK":
        return transform
    levels = np.arange(0, 256, 17, dtype=np.uint8)
    cube = Image.fromarray(np.stack(np.meshgrid(levels, levels, levels), -1).reshape(64, 64, 3)).convert(mode)
    return transform if np.abs(np.asarray(transform.apply(cube), int) - np.asarray(cube)).max() > 1 else None
