"""Formats lengths of time for people to read."""

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def _largest_units(seconds: float, count: int) -> str:
    left = round(seconds)
    parts: list[str] = []
    for unit, length in _UNITS:
        amount, left = divmod(left, length)
        if parts:
            parts.append(f"{amount:02d}{unit}")
        elif amount or unit == "s":
            parts.append(f"{amount}{unit}")
    return " ".join(parts[:count])


def format_time(seconds: float) -> str:
    """Format a duration with up to three units: `59s`, `1m 05s`, `1h 02m 03s` or `2d 03h 04m`."""
    return _largest_units(seconds, 3)


def format_time_brief(seconds: float) -> str:
    """Format a duration with up to two units: `59s`, `1m 05s`, `1h 02m` or `2d 03h`."""
    return _largest_units(seconds, 2)
