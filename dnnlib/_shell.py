"""Paths and other text of a user's, written so that they can be pasted into a command."""

import os
import re
import shlex

from dnnlib._messages import routing


def quoted(value: object) -> str:
    """`value` as one word for this system's shell."""
    if os.name != "nt":
        return shlex.quote(str(value))
    return str(value) if re.fullmatch(r"[\w:\\/.-]+", str(value)) else f'"{value}"'  # No Windows path holds a quote.


def flag(name: str, value: object) -> str:
    """`--name=value` for a shell, or the keyword argument for someone who is calling from Python."""
    if keyword := routing().keywords.get(name):
        return f"{keyword}={str(value)!r}"
    return f"--{name}={quoted(value)}"
