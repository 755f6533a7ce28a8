"""Paths as people type and paste them."""

import os
import re

from dnnlib.download import local_path


def usual_path(written: str) -> str:
    """Return the path that the user means by `written`. URLs and existing paths are returned unchanged.

    A shell does not expand the `~` in `--outdir=~/out`. A path that was pasted into a notebook or a config file may
    still have its quotes and escaped spaces, and a command that was written for Windows has backslashes.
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
    """Whether the file or folder exists, ignoring a selector such as those in `RUN:best` and `faces.h5#photos`."""
    return os.path.lexists(path) or os.path.lexists(re.sub(r":(best|latest)$|#[^#/\\]*$", "", path))
