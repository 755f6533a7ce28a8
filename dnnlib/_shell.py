"""Quoting for paths and other user text, so that a printed command can be pasted into a shell."""

import os
import re
import shlex

from dnnlib._messages import routing


def quoted(value: object) -> str:
    """Quote `value` as one word for this system's shell."""
    if os.name != "nt":
        return shlex.quote(str(value))
    return str(value) if re.fullmatch(r"[\w:\\/.-]+", str(value)) else f'"{value}"'  # No Windows path holds a quote.


def flag(name: str, value: object) -> str:
    """Return `--name=value` for a shell, or the keyword argument if the caller is a Python program."""
    if keyword := routing().keywords.get(name):
        return f"{keyword}={str(value)!r}"
    return f"--{name}={quoted(value)}"
