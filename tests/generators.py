"""The reference's small generators, for tests of what is done with a generator rather than of how it is read.

Reading a whole snapshot takes longer than most of those tests, so each is read only once.
"""

import copy
import functools
import tempfile
from pathlib import Path

from conformance import snapshot

import stylegan


@functools.cache
def _original(name):
    return snapshot(name)["G_ema"]


@functools.cache
def _exported(name):
    with tempfile.TemporaryDirectory() as folder:
        stylegan.export(path := Path(folder, "g.safetensors"), _original(name))
        return path.read_bytes()


def generator(name):
    """A copy that the test may change."""
    return copy.deepcopy(_original(name))


def generator_file(folder, name):
    (path := folder / f"{name}.safetensors").write_bytes(_exported(name))
    return path
