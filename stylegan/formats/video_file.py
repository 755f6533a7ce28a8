"""MP4 and GIF files, written a frame at a time."""

import itertools
import os
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image

from dnnlib.errors import UserError
from dnnlib.extras import require
from dnnlib.files import staged
from stylegan import _limits
from stylegan.images import as_rgb

_CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
_BYTES_PER_PIXEL = 10  # A frame, its copy as RGB, and the encoder's own.


def check_video_path(path: str | os.PathLike[str]) -> None:
    """Refuse, before any frame is made, a file of a kind that cannot be written here."""
    suffix = Path(path).suffix.lower()
    if suffix in _CONTAINERS:
        require(f"Writing {suffix} files", "av")
    elif suffix != ".gif":
        raise UserError(f"The suffix of {path} names no video format. Use one of {', '.join(_CONTAINERS)}, .gif.")


def _check_frame_size(path: str | os.PathLike[str], width: int, height: int) -> None:
    is_gif, frame = Path(path).suffix.lower() == ".gif", f"A frame of {width}x{height} pixels"
    most, kind = (_limits.GIF_SIDE, "a GIF") if is_gif else (_limits.H264_SIDE, "H.264")
    way_out = "Choose a smaller --grid or --scale."
    if max(width, height) > most:
        raise UserError(f"{_limits.over(frame, most)} a side for {kind}. {way_out}")
    if not is_gif and (width % 2 or height % 2):
        raise UserError(f"H.264 needs even sides, not {width}x{height}. Use a .gif.")
    _limits.check_memory(_BYTES_PER_PIXEL * width * height, frame, way_out)


def write_video(
    path: str | os.PathLike[str], frames: Iterable[np.ndarray], fps: float = 60, bit_rate: int = 12_000_000
) -> None:
    """Write a video, with only a few frames in memory at any time.

    Args:
        path: An `.mp4`, `.mov` or `.mkv` for H.264, or a `.gif` that loops.
        frames: HWC uint8 images of one size.
        fps: Frames per second.
        bit_rate: Bits per second, for H.264.
    """
    check_video_path(path)
    suffix, pictures = Path(path).suffix.lower(), map(as_rgb, frames)
    with staged(path) as partial:
        partial.touch()
        if (first := next(pictures, None)) is None:
            raise UserError(f"There are no frames to write to {path}.")
        _check_frame_size(path, first.shape[1], first.shape[0])
        alike = _of_one_size(first, pictures)
        if suffix == ".gif":
            _write_gif(partial, alike, fps)
        else:
            _write_h264(partial, _CONTAINERS[suffix], first.shape, alike, fps, bit_rate)


def _of_one_size(first: np.ndarray, rest: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    for frame in itertools.chain([first], rest):
        if frame.shape != first.shape:
            raise UserError(f"The frames of a video must have one size, not {first.shape[:2]} and {frame.shape[:2]}.")
        yield frame


def _write_h264(
    path: Path, container: str, shape: tuple[int, ...], frames: Iterable[np.ndarray], fps: float, bit_rate: int
) -> None:
    import av

    height, width = shape[:2]
    with path.open("wb") as file, av.open(file, "w", format=container) as video:
        # PyAV converts colours by BT.601. Unless the file says so, players assume BT.709 for large frames.
        rate = Fraction(fps).limit_denominator(1001)
        stream: Any = video.add_stream("libx264", rate, options={"colorspace": "smpte170m"})
        stream.width, stream.height, stream.pix_fmt, stream.bit_rate = width, height, "yuv420p", bit_rate
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        video.mux(stream.encode())


def _write_gif(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """Pillow's `save` would hold all the frames. Delays count in hundredths of a second, and browsers need two."""
    milliseconds = 10 * max(round(100 / fps), 2)
    with path.open("wb") as file:
        for index, frame in enumerate(frames):
            image = Image.fromarray(frame).quantize()
            if index == 0:
                file.writelines(GifImagePlugin.getheader(image.copy(), info={"loop": 0})[0])
            file.writelines(GifImagePlugin.getdata(image, duration=milliseconds, include_color_table=True))
        file.write(b";")
