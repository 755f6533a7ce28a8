"""Things that a user should know, but that stop nothing."""

import functools
from collections.abc import Mapping, Sequence

from dnnlib._messages import warn


def notify(message: str) -> None:
    """Commands print the message. The library logs it as a warning."""
    warn(message)


notify_once = functools.cache(notify)


def some_of(names: Sequence[str], most: int = 3) -> str:
    """`a, b, c and 5 more`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def table(rows: Mapping[str, object], notes: Sequence[str] = ()) -> str:
    """Labelled values in two columns, and then the notes. Names from files cannot garble a terminal."""
    lines = [f"{label + ':':<21}{value}" for label, value in rows.items()] + (["", *notes] if notes else [])
    return "\n".join(map(_printable, lines))


def _printable(text: str) -> str:
    """With escapes in place of the characters that cannot be shown."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
