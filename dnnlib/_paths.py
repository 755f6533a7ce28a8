"""Paths as people type and paste them."""

import os
import re

from dnnlib.download import local_path


def usual_path(written: str) -> str:
    """The path that `written` means. A URL of another machine, and the name of a file that exists, stay as they are.

    Shells leave the `~` in `--outdir=~/out`. Notebooks and config files leave the quotes and the escaped spaces of a
    path that was copied, and commands from Windows have backslashes.
    """
    if is_there(written):
        return written
    text = re.sub(r"""^(["'])(.*)\1$""", r"\2", written.strip())
    if "://" in text:
        return str(local_path(text) or text)
    if os.name != "nt":
        whole = os.path.expanduser(text)  # noqa: PTH111
        ends = [match.start() for match in re.finditer("/|$", whole)]
        existing = max((end for end in ends if is_there(whole[:end])), default=0)
        text = whole[:existing] + whole[existing:].replace("\\ ", " ").replace("\\", "/")
    return os.path.expanduser(text)  # noqa: PTH111


def is_there(path: str) -> bool:
    """Whether the file or folder exists, with or without a choice within it such as `RUN:best` or `faces.h5#photos`."""
    return os.path.lexists(path) or os.path.lexists(re.sub(r":(best|latest)$|#[^#/\\]*$", "", path))
