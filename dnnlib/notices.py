"""Warnings and notes for the user, and helpers that format them."""

import functools
from collections.abc import Mapping, Sequence

from dnnlib._messages import warn


def notify(message: str) -> None:
    """Show a message to the user. Commands print it, and the library logs it as a warning."""
    warn(message)


notify_once = functools.cache(notify)


def some_of(names: Sequence[str], most: int = 3) -> str:
    """Join the first `most` names and count the rest, as in `a, b, c and 5 more`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def table(rows: Mapping[str, object], notes: Sequence[str] = ()) -> str:
    """Format labelled values in two columns, followed by the notes.

    Unprintable characters are escaped, so that names from files cannot garble a terminal.
    """
    lines = [f"{label + ':':<21}{value}" for label, value in rows.items()] + (["", *notes] if notes else [])
    return "\n".join(map(_printable, lines))


def _printable(text: str) -> str:
    """Return `text` with escapes in place of unprintable characters."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
