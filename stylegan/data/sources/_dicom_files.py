"""Reads one DICOM file: its number of frames, and their values in the modality's units."""

import contextlib
from collections.abc import Iterator
from typing import IO, Any, BinaryIO, cast

import numpy as np

from dnnlib.errors import UserError, first_line
from dnnlib.extras import require
from stylegan.data import limits
from stylegan.data.errors import BadPicture


def read_header(file: IO[bytes], name: str) -> Any:
    require(f"Reading the DICOM file {name}", "pydicom")
    import pydicom

    with _errors_as_bad_picture():
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True)  # Old files have no preamble.
        if "SOPClassUID" not in header and "Rows" not in header and not _is_directory(header):
            raise BadPicture("is damaged, or not a DICOM file")
    return header


def count_frames(header: Any) -> int:
    """Return the number of frames, which is 0 for reports, plans and directories.

    An image whose header is cut short before its size counts as one frame, so that the user gets a warning about it.
    """
    with _errors_as_bad_picture():
        if "Rows" not in header:
            return int("Image Storage" in getattr(header.get("SOPClassUID"), "name", ""))
        return max(int(header.get("NumberOfFrames") or 1), 1)


def read_frame(file: IO[bytes], header: Any, frame: int, name: str) -> np.ndarray:
    """Return [H, W] in the modality's units, such as Hounsfield's, with higher values brighter, or RGB [H, W, 3]."""
    from pydicom import pixels

    with _errors_as_bad_picture():
        limits.check_pixels((header.Columns, header.Rows), name)
        values = _stored_values(file, header, frame, name)
        if header.PhotometricInterpretation == "PALETTE COLOR":
            return pixels.apply_color_lut(values, header)
        if values.ndim == 3:
            return values
        if header.PhotometricInterpretation == "MONOCHROME1" and values.dtype.kind in "iu":
            # The lowest value is white. Mirroring within the range of the stored bits makes it the highest.
            values = ~values if header.PixelRepresentation else (2**header.BitsStored - 1) - values
        elif header.PhotometricInterpretation == "MONOCHROME1":
            values = -values
        if header.get("ModalityLUTSequence"):
            return pixels.apply_modality_lut(values, header)
        slope, intercept = _rescaling(header, frame)
    if (slope, intercept) == (1, 0):
        return values
    is_whole = slope.is_integer() and intercept.is_integer() and values.dtype.kind in "iu"
    rescaled = values * np.float64(slope) + intercept
    return rescaled.astype(np.int32 if is_whole and np.abs(rescaled).max() < 2**31 else np.float32)


def _is_directory(header: Any) -> bool:
    return "DirectoryRecordSequence" in header


def _stored_values(file: IO[bytes], header: Any, frame: int, name: str) -> np.ndarray:
    import pydicom
    from pydicom import pixels, uid

    file.seek(0)
    syntax = header.file_meta.get("TransferSyntaxUID")
    if syntax is None or syntax.is_deflated or header.preamble is None:  # One frame of these cannot be read alone.
        whole = pydicom.dcmread(file, force=True)
        is_implicit, is_little = whole.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little else uid.ExplicitVRBigEndian
        whole.file_meta.TransferSyntaxUID = syntax or (uid.ImplicitVRLittleEndian if is_implicit else explicit)
        return pixels.pixel_array(whole, index=frame)
    try:
        decoder = pixels.get_decoder(syntax)
    except NotImplementedError:
        raise BadPicture(f"is compressed as {syntax.name}, which cannot be read here. Export it uncompressed") from None
    is_beyond_pillow = syntax == uid.JPEGExtended12Bit and header.BitsStored > 8
    if not decoder.is_available or (is_beyond_pillow and "pylibjpeg" not in decoder.available_plugins):
        raise UserError(
            f"{name} is compressed as {syntax.name}, and needs a decoder. Run: pip install 'pylibjpeg[all]'"
        )
    return pixels.pixel_array(cast(BinaryIO, file), index=frame)


def _rescaling(header: Any, frame: int) -> tuple[float, float]:
    """Enhanced files give the slope and the intercept for each frame, or in a group that the frames share."""
    groups = [*header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]]
    groups += header.get("SharedFunctionalGroupsSequence", [])
    given = next((item for group in groups for item in group.get("PixelValueTransformationSequence", [])), header)
    slope = given.get("RescaleSlope") or given.get("DoseGridScaling") or 1
    return float(slope), float(given.get("RescaleIntercept") or 0)


@contextlib.contextmanager
def _errors_as_bad_picture() -> Iterator[None]:
    try:
        yield
    except (BadPicture, UserError, MemoryError):
        raise
    except Exception as error:  # A parser fed arbitrary bytes can fail in any way.
        # A disk error may be temporary, so the image must not be recorded as damaged.
        if isinstance(error, OSError) and error.errno not in (None, 22):
            raise
        raise BadPicture(f"is damaged or cut short ({first_line(error).rstrip(':')})") from error
