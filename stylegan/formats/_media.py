"""Opens video and audio files for reading, with every supported release of PyAV."""

from typing import IO, Any


def open_media(source: str | IO[bytes], options: dict[str, str]) -> Any:
    """Open a container with these options of FFmpeg. Tags that are not UTF-8, as in many MP3 files, cause no error."""
    import av

    # PyAV 19 accepts such tags, and no longer has this argument. The probe can go once it is the oldest release.
    lenient: Any = {"metadata_errors": "replace"} if hasattr(av.container.Container, "metadata_errors") else {}
    return av.open(source, "r", options=options, **lenient)
