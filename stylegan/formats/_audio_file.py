"""Reading sound, from an audio file or from a video."""

import itertools
import os
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

from dnnlib.errors import InputError
from dnnlib.extras import require
from dnnlib.notices import notify_once
from stylegan.formats._media import open_media


def audio_frames(path: str | os.PathLike[str], sample_format: str, layout: str, rate: int) -> Iterator[Any]:
    """Yield the file's first audio track as PyAV frames in the given format, with timestamps that start at 0."""
    require("Sound", "av")
    import av

    position = 0
    # The format can change in the middle of a file that was joined from several.
    for _, alike in itertools.groupby(_decoded(path), lambda one: (one.format.name, one.layout.name, one.rate)):
        resampler = av.AudioResampler(sample_format, layout, rate)
        for decoded in itertools.chain(alike, [None]):  # `None` flushes the resampler.
            for frame in resampler.resample(decoded):
                frame.pts, frame.time_base = position, Fraction(1, rate)
                position += frame.samples
                yield frame
    if not position:
        raise InputError(f"The sound in {path} is empty. Give another file.")


def _decoded(path: str | os.PathLike[str]) -> Iterator[Any]:
    import av

    with Path(path).open("rb") as file:
        try:
            # Given a file object and no protocols, FFmpeg follows no playlist to other files or hosts.
            with open_media(file, {"protocol_whitelist": "none"}) as media:
                if not media.streams.audio:
                    raise InputError(f"{path} has no sound. Give an audio file, or a video with a sound track.")
                for packet in media.demux(audio=0):
                    try:
                        yield from packet.decode()
                    except av.InvalidDataError:
                        notify_once(f"Note: {path} has parts that are not sound, such as tags. They are skipped.")
        except InputError:
            raise
        except (av.FFmpegError, OSError) as error:
            advice = "Give a whole WAV, MP3, FLAC or M4A file."
            raise InputError(f"Cannot read sound from {path}: {error.strerror}. {advice}") from error
