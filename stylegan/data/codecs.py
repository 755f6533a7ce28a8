"""Recognises image files, and opens them without reading their pixels yet."""

import functools
import io
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from stylegan.data import arrays, limits
from stylegan.data.errors import BadPicture

DICOM_SUFFIXES = (".dcm", ".dicom")
DICOM_START = 132  # A preamble of any 128 bytes, and the signature.

# Pillow knows more formats, but some are not images (HDF5, MPEG), and EPS would start Ghostscript.
_FORMATS = (
    *("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM", "PSD", "QOI", "ICO"),
    *("DDS", "PCX", "SGI", "DIB", "TGA"),  # These have weak signatures, so they are tried last.
)
_NEED_EXPORT = {
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"),
    *(".svg", ".eps", ".jxl", ".exr", ".hdr", ".xcf", ".npz"),
}
_NOT_PICTURES = {
    *(".txt", ".caption", ".cls", ".json", ".jsonl", ".csv", ".tsv", ".xml", ".xmp", ".md", ".pdf"),
    *(".db", ".ini", ".bak", ".part"),
}
# Under an unknown suffix, only these count as images. Many raw camera formats would pass for TIFF.
_WEB_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "AVIF", "HEIF")
_LEAST_ARRAY_SIDE = 8


def suffix_of(name: str) -> str:
    """Return the last suffix in lower case, with its dot, or an empty string."""
    _, dot, suffix = name.rpartition("/")[2].rpartition(".")
    return dot and dot + suffix.lower()


def is_picture(name: str) -> bool | None:
    """Whether the suffix is that of an image, or `None` if it does not tell, as with many web downloads."""
    suffix = suffix_of(name)
    return True if suffix in _suffixes() else False if suffix in _NOT_PICTURES else None


def starts_like_dicom(start: bytes) -> bool:
    return start[DICOM_START - 4 : DICOM_START] == b"DICM"


def starts_like_a_picture(start: bytes, formats: Iterable[str] = _WEB_FORMATS) -> bool:
    """Whether Pillow recognises `start`, the first 16 or more bytes of a file, as one of `formats`.

    With the default `formats`, DICOM counts too, if `start` is long enough to include its signature.
    """
    if formats is _WEB_FORMATS and starts_like_dicom(start):
        return True
    _set_up_pillow()
    return any(accepts(start) for _, accepts in (Image.OPEN[kind] for kind in formats) if accepts)


def open_picture(file: IO[bytes], name: str) -> Image.Image | np.ndarray:
    """Open the first frame of a file, in whatever format its content has. Raises `BadPicture`."""
    start, suffix = file.read(DICOM_START), suffix_of(name)
    file.seek(0)
    if not start:
        raise BadPicture("is empty")
    if suffix in _NEED_EXPORT:  # Raw files would open as TIFF, and give their thumbnails.
        raise BadPicture("is in a format that cannot be read here. Export it as PNG, JPEG or .npy")
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return _read_npy(file, name)
    if starts_like_dicom(start) or suffix in DICOM_SUFFIXES:
        return _read_dicom(file, name)
    _set_up_pillow()
    try:
        image = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise limits.too_many_pixels(name) from error
    except Image.UnidentifiedImageError:
        if starts_like_a_picture(start, ["TIFF"]):
            return _read_tiff(file, name)
        is_page = start.lstrip().startswith(b"<")
        raise BadPicture("is a web page, not an image" if is_page else "is damaged, or not an image") from None
    limits.check_pixels(image.size, name)
    if image.format == "TIFF" and _has_deep_planes(image):
        return _read_tiff(file, name)
    if image.format == "PNG" and "transparency" in image.info:
        _scale_colour_key(image, bits=start[24])
    return image


def _has_deep_planes(tiff: Any) -> bool:
    """Whether a TIFF stores 16-bit colour one channel at a time, which Pillow misreads or cuts to 8 bits."""
    tags = tiff.tag_v2
    is_planar = tags.get(ExifTags.Base.PlanarConfiguration) == 2 and tiff.mode in ("RGB", "RGBA")
    return is_planar and max(tags[ExifTags.Base.BitsPerSample]) > 8 and tiff.info["compression"] != "tiff_lzw"


def _scale_colour_key(image: Image.Image, bits: int) -> None:
    """Scale a PNG's transparent colour to 8 bits. Pillow does that only for the pixels."""
    key = image.info["transparency"]
    if image.mode == "L" and key < 2**bits:
        image.info["transparency"] = key * 255 // (2**bits - 1)
    elif image.mode == "RGB" and bits == 16:
        image.info["transparency"] = tuple(level >> 8 for level in key)


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape of an `.npy` file, whether it is in Fortran order, and its dtype."""
    formats = np.lib.format
    read = formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
    return read(file)


def _read_npy(file: IO[bytes], name: str) -> np.ndarray:
    shape, fortran, dtype = read_npy_header(file)
    if dtype.hasobject:
        raise BadPicture("holds pickled objects, which are never loaded. Save a plain array")
    if arrays.is_picture(shape) and sorted(shape)[-2] < _LEAST_ARRAY_SIDE:
        raise BadPicture(f"has the shape {list(shape)}, which is too narrow for an image")
    # Unlike `np.load`, this does not allocate whatever size the header claims.
    return np.frombuffer(file.read(), dtype).reshape(shape, order="F" if fortran else "C")


def _read_dicom(file: IO[bytes], name: str) -> np.ndarray:
    from stylegan.data.sources import _dicom_files

    header = _dicom_files.read_header(file, name)
    if not _dicom_files.count_frames(header):
        raise BadPicture("is a DICOM file without an image")
    return _dicom_files.read_frame(file, header, 0, name)


def _read_tiff(file: IO[bytes], name: str) -> np.ndarray:
    """Read a TIFF with tifffile, for the kinds that Pillow cannot read, such as floating-point colour."""
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(io.BytesIO(file.read())) as tiff:
        page = tiff.pages.first
        limits.check_pixels((page.imagewidth, page.imagelength), name)
        limits.check_file(page.nbytes, name)
        if page.photometric not in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.MINISBLACK):
            raise BadPicture("is a kind of TIFF that cannot be read here. Export it as PNG")
        return page.asarray()


@functools.cache
def _set_up_pillow() -> None:
    import pillow_heif

    Image.init()
    pillow_heif.register_heif_opener()
    if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is below the size of some phones' photographs.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.max_pixels())


@functools.cache
def _suffixes() -> set[str]:
    _set_up_pillow()
    known = {suffix for suffix, kind in Image.registered_extensions().items() if kind in (*_FORMATS, "MPO")}
    return {*known, *_NEED_EXPORT, *DICOM_SUFFIXES, ".npy"}
