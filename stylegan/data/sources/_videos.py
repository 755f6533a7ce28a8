"""Frames taken from videos at a steady rate."""

import functools
import io
import itertools
import math
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from dnnlib.errors import UserError, first_line
from dnnlib.extras import require
from stylegan.data import codecs, limits
from stylegan.data.errors import BadPicture
from stylegan.data.sources._bundles import Bundles, LazyNames
from stylegan.data.sources._copies import Copies
from stylegan.formats._media import open_media

DEFAULT_FPS = 2.0
SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".m2ts"),
    *(".wmv", ".flv", ".ogv", ".3gp", ".mxf", ".dv", ".y4m"),
)

# FFmpeg also opens playlists, under any suffix, and would then read the files and addresses that they list.
_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,ogg,mxf,dv,yuv4mpegpipe"
_JITTER = Fraction(1, 1000)  # Seconds. Matroska rounds the times of frames to this.
_MISSING_END = 1  # Seconds by which the frames may end before the length that the file declares.
_ENCODERS = 4
_FRAME, _FAULT = b"F", b"!"  # A record's first byte tells whether a PNG file or an error message follows.


def is_video(name: str, start: bytes = b"") -> bool:
    """Recognise a video by its suffix or, if that is unknown, by the signature of MP4, Matroska or AVI."""
    has_signature = start[4:8] == b"ftyp" or start[:4] == b"\x1a\x45\xdf\xa3" or start[8:12] == b"AVI "
    is_unknown = codecs.is_picture(name) is None
    return codecs.suffix_of(name) in SUFFIXES or (
        is_unknown and has_signature and not codecs.starts_like_a_picture(start)
    )


class Videos(Bundles):
    """Frames of videos. Each video is decoded once, and the chosen frames are cached as PNG files."""

    def __init__(self, name: str, location: str, files: dict[str, Path], fps: float | None, dry_run: bool) -> None:
        require(f"Reading the video in {location}", "av")
        rate = DEFAULT_FPS if fps is None else float(fps)
        self._copies = Copies(dry_run)
        self._packs = [
            self._copies.pack(path, f"frames-{rate!r}", functools.partial(_records, path, rate))
            for path in files.values()
        ]
        counts = list(map(len, self._packs))
        super().__init__(name, f"{location} at {rate:g} fps", files, counts, repr(rate))
        self.names = LazyNames(self._layout, functools.partial(_name_of_frame, self._files))
        if fps is None:
            self.notes = [f"Note: {rate:g} frames are taken from each second of video. --fps sets another rate."]

    def open(self, index: int) -> IO[bytes]:
        file, frame = self._layout.locate(index)
        record = self._packs[file][frame]
        if record.startswith(_FAULT):
            raise BadPicture(record[1:].decode())
        return io.BytesIO(record[1:])

    def describe(self, index: int) -> str:
        file, frame = self._layout.locate(index)
        return f"{self._paths[file]}#{frame}"


def check_fps(fps: float | None) -> None:
    if fps is not None and not 0 < fps < math.inf:
        raise UserError(f"--fps={fps:g} is not possible. Give a rate above 0: 0.2 takes a frame every five seconds.")


def _name_of_frame(files: list[str], file: int, frame: int) -> str:
    return f"{files[file]}#{frame}"


def _records(path: Path, fps: float) -> Iterator[bytes]:
    """Yield a record for each frame. The unreadable end of a damaged video is one bad image, to get a warning."""
    from tqdm import tqdm

    faults: list[str] = []
    frames = iter(tqdm(_frames(path, fps, faults), path.name, unit="frame", leave=False, disable=None, delay=0.5))
    with ThreadPoolExecutor(_ENCODERS) as pool:
        while batch := list(itertools.islice(frames, _ENCODERS)):
            yield from pool.map(_as_record, batch)
    yield from (_FAULT + fault.encode(errors="backslashreplace") for fault in faults)


def _frames(path: Path, fps: float, faults: list[str]) -> Iterator[Image.Image]:
    """Yield the first frame of each interval of 1 / `fps` seconds. No frame is taken twice, whatever the rate."""
    import av

    rate, time, taken = Fraction(fps).limit_denominator(10**9), None, -1
    try:
        with open_media(f"file:{path}", {"format_whitelist": _CONTAINERS}) as video:
            stream: Any = video.streams.best("video")
            if stream is None:
                faults.append("is missing: the file has no video track")
                return
            stream.codec_context.thread_type = "AUTO"
            for time, frame in _timed(video.decode(stream), stream):
                if (interval := math.floor((time + _JITTER) * rate)) > taken:
                    taken = interval
                    limits.check_pixels((frame.width, frame.height), str(path))
                    yield _as_shown(frame, stream.sample_aspect_ratio or 1)
            if time is None:
                raise EOFError("it has no frames")
            if _is_early_end(time, frame, stream):
                raise EOFError("it ends before the length that it declares")
    except (av.FFmpegError, EOFError) as error:
        if isinstance(error, OSError | MemoryError):  # Not the file's fault, so this must not be kept in the cache.
            raise
        reason = getattr(error, "strerror", None) or first_line(error)
        after = "" if time is None else f" after {float(time):.1f} s"
        faults.append(f"is missing: the video is damaged or cut short{after} ({reason})")


def _timed(frames: Iterator[Any], stream: Any) -> Iterator[tuple[Fraction, Any]]:
    """Pair each frame with its time since the first. Timestamps are used, as phones vary their frame rate."""
    usual, time, previous = 1 / Fraction(stream.guessed_rate or 25), Fraction(0), None
    # AVI stores no presentation times, and those that FFmpeg infers are out of order.
    is_avi = stream.container.format.name == "avi"
    for number, frame in enumerate(frames):
        stamp = frame.dts if is_avi else frame.pts
        if stamp is not None and previous is not None and stamp > previous:
            time += (stamp - previous) * stream.time_base
        elif number:  # Timestamps restart in recordings that were joined.
            time += usual
        previous = stamp
        yield time, frame


def _is_early_end(time: Fraction, last: Any, stream: Any) -> bool:
    """Whether the frames end before the video track's declared length. The file's length includes the audio."""
    spare = (getattr(last, "duration", 0) or 0) * stream.time_base + _MISSING_END
    if stream.duration and stream.container.format.name.startswith(("mov", "avi")):  # For others, FFmpeg guesses.
        return time + spare < stream.duration * stream.time_base
    if last.time is not None and (end := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", ""))):
        # Matroska keeps the length in a tag.
        return last.time + spare < 3600 * int(end[1]) + 60 * int(end[2]) + float(end[3])
    return False


def _as_shown(frame: Any, pixel_aspect: Fraction | int) -> Image.Image:
    """Return the frame as a player would show it: rotated upright, and with square pixels."""
    is_grey, is_deep = frame.format.name.startswith("gray"), frame.format.components[0].bits > 8
    kind = "rgb24" if not is_grey else "gray16le" if is_deep else "gray"
    pixels = frame.to_ndarray(format=kind, width=round(frame.width * pixel_aspect), height=frame.height)
    return Image.fromarray(np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90))))


def _as_record(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return _FRAME + buffer.getvalue()
