"""Writes video files and folders of frames, one frame at a time."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import GifImagePlugin, Image

from dnnlib.errors import UserError
from dnnlib.extras import require
from dnnlib.files import staged
from stylegan import _limits
from stylegan.formats._audio_file import audio_frames
from stylegan.images import as_rgb, save_image

_BYTES_PER_PIXEL = 10  # This covers a frame, its RGB copy, and the encoder's buffer.
_SAMPLE_RATE, _AUDIO_BIT_RATE = 48_000, 256_000


class _Encoding(NamedTuple):
    name: str
    container: str
    codec: str
    pixels: str
    pixels_with_alpha: str | None
    audio_codec: str
    options: dict[str, str]


_H264 = _Encoding("H.264", "mp4", "libx264", "yuv420p", None, "aac", {})
_ENCODINGS = {  # The keys are endings of file names, and the first one that matches is used.
    "prores.mov": _Encoding(
        "ProRes", "mov", "prores_ks", "yuv444p10le", "yuva444p10le", "pcm_s16le", {"profile": "4444"}
    ),
    ".mp4": _H264,
    ".mov": _H264._replace(container="mov"),
    ".mkv": _H264._replace(container="matroska"),
    ".webm": _Encoding("VP9", "webm", "libvpx-vp9", "yuv420p", "yuva420p", "libopus", {"cpu-used": "4", "row-mt": "1"}),
}


def _is_folder(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).endswith(("/", os.sep)) or not Path(path).suffix or Path(path).is_dir()


def _encoding(path: str | os.PathLike[str]) -> _Encoding | None:
    """Return the encoding for this file name, or `None` for a GIF or a folder."""
    name = "" if _is_folder(path) else Path(path).name.lower()
    return next((encoding for ending, encoding in _ENCODINGS.items() if name.endswith(ending)), None)


def _stored_rate(path: str | os.PathLike[str], fps: float) -> float:
    """Return the frame rate at which the file will play.

    A GIF stores its delays in hundredths of a second, and browsers need a delay of at least two.
    """
    return fps if _is_folder(path) or _encoding(path) else 100 / max(round(100 / fps), 2)


def check_video_path(path: str | os.PathLike[str]) -> None:
    """Raise `UserError` if no video can be written to `path`. Call it before rendering any frames."""
    target = Path(path)
    if _is_folder(path):
        if target.exists() and (not target.is_dir() or any(one.suffix != ".partial" for one in target.iterdir())):
            raise UserError(
                f"{path} is in the way. Give a new or empty folder for the frames, or a file such as a.mp4."
            )
    elif _encoding(path):
        require(f"Writing {target.suffix.lower()} files", "av")
    elif target.suffix.lower() != ".gif":
        raise UserError(
            f"The suffix of {path} names no video format. Use one of .mp4, .mov, .mkv, .webm, .prores.mov and .gif, "
            "or end in / for a folder of frames."
        )


def _check_frame_size(path: str | os.PathLike[str], width: int, height: int) -> None:
    encoding, frame = _encoding(path), f"A frame of {width}x{height} pixels"
    most, kind = (_limits.H264_SIDE, encoding.name) if encoding else (_limits.GIF_SIDE, "a GIF")
    advice = "Choose a smaller --grid or --scale."
    if max(width, height) > most and not _is_folder(path):
        raise UserError(f"{_limits.over(frame, most)} a side for {kind}. {advice}")
    if kind == _H264.name and (width % 2 or height % 2):
        raise UserError(f"H.264 needs even sides, not {width}x{height}. Use a .gif.")
    _limits.check_memory(_BYTES_PER_PIXEL * width * height, frame, advice)


def write_video(
    path: str | os.PathLike[str],
    frames: Iterable[np.ndarray],
    fps: float = 60,
    bit_rate: int = 12_000_000,
    audio: str | os.PathLike[str] | None = None,
) -> None:
    """Write a video, with only a few frames in memory at any time.

    Args:
        path: An `.mp4`, `.mov` or `.mkv` for H.264, a `.webm` for VP9, a `.prores.mov` for ProRes 4444, a `.gif` that
            loops, or a folder for PNG files. WebM, ProRes and PNG keep transparency.
        frames: HWC uint8 images of one size.
        fps: Frames per second.
        bit_rate: Bits per second, for H.264 and VP9.
        audio: A file whose sound the video is to have, up to its last frame. A folder gets a copy of the file.
    """
    check_video_path(path)
    encoding, pictures = _encoding(path), iter(frames)
    if audio is not None and not (encoding or _is_folder(path)):
        raise UserError(f"A GIF has no sound. Write {Path(path).with_suffix('.mp4')} instead.")
    with _staged_inside(Path(path)) if Path(path).is_dir() else staged(path) as partial:
        partial.mkdir() if _is_folder(path) else partial.touch()
        if (first := next(pictures, None)) is None:
            raise UserError(f"There are no frames to write to {path}.")
        _check_frame_size(path, as_rgb(first).shape[1], first.shape[0])
        checked = _of_one_size(first, pictures)
        if encoding:
            _encode(partial, encoding, first.shape, checked, fps, bit_rate, audio)
        elif _is_folder(path):
            for number, frame in enumerate(checked):
                save_image(frame, partial / f"frame{number:06d}.png")
            if audio is not None:
                shutil.copyfile(audio, partial / f"audio{Path(audio).suffix}")
        else:
            _write_gif(partial, map(as_rgb, checked), _stored_rate(path, fps))


@contextlib.contextmanager
def _staged_inside(folder: Path) -> Iterator[Path]:
    """Like `staged`, for an existing empty folder, which may be a link or a mount point and cannot be replaced."""
    with staged(finished := folder / ".frames") as partial:
        yield partial
    for file in list(finished.iterdir()):
        file.replace(folder / file.name)
    finished.rmdir()


def _of_one_size(first: np.ndarray, rest: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    for frame in itertools.chain([first], rest):
        if frame.shape[:2] != first.shape[:2]:
            raise UserError(f"The frames of a video must have one size, not {first.shape[:2]} and {frame.shape[:2]}.")
        yield frame


def _encode(
    path: Path,
    encoding: _Encoding,
    shape: tuple[int, ...],
    frames: Iterable[np.ndarray],
    fps: float,
    bit_rate: int,
    audio: str | os.PathLike[str] | None,
) -> None:
    import av

    height, width, channels = shape
    with_alpha = encoding.pixels_with_alpha if channels == 4 else None
    with path.open("wb") as file, av.open(file, "w", format=encoding.container) as video:
        # PyAV converts colours by BT.601. Unless the file says so, players assume BT.709 for large frames.
        rate = Fraction(fps).limit_denominator(1001)
        stream: Any = video.add_stream(encoding.codec, rate, options={"colorspace": "smpte170m", **encoding.options})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.bit_rate = width, height, bit_rate
        encoder.pix_fmt = with_alpha or encoding.pixels
        track = None if audio is None else _SoundTrack(video, encoding.audio_codec, audio)
        for number, frame in enumerate(frames, 1):
            pixels, layout = (frame, "rgba") if with_alpha and frame.shape[2] == 4 else (as_rgb(frame), "rgb24")
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), layout)))
            if track:
                track.write_until(number / rate)
        video.mux(stream.encode())
        if track:
            track.finish()


class _SoundTrack:
    """Interleaves the audio with the video frames, as players expect."""

    def __init__(self, video: Any, codec: str, source: str | os.PathLike[str]) -> None:
        self._video, self._stream = video, video.add_stream(codec, _SAMPLE_RATE, layout="stereo")
        encoder = self._stream.codec_context
        encoder.bit_rate = _AUDIO_BIT_RATE
        self._frames, self._written = audio_frames(source, encoder.format.name, "stereo", _SAMPLE_RATE), 0

    def write_until(self, seconds: Fraction) -> None:
        while self._written < seconds * _SAMPLE_RATE and (frame := next(self._frames, None)):
            self._written += frame.samples
            self._video.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._video.mux(self._stream.encode())


def _write_gif(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """Write a GIF one frame at a time. Pillow's `save` would hold all the frames in memory."""
    milliseconds = round(1000 / fps)
    with path.open("wb") as file:
        for index, frame in enumerate(frames):
            image = Image.fromarray(frame).quantize()
            if index == 0:
                file.writelines(GifImagePlugin.getheader(image.copy(), info={"loop": 0})[0])
            file.writelines(GifImagePlugin.getdata(image, duration=milliseconds, include_color_table=True))
        file.write(b";")
