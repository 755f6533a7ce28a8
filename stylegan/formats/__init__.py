"""Reads and writes model files, arrays and videos.

Start with `snapshot`, which loads and saves models. `reading` detects a file's format and passes it to the module for
that format. Pickles are never executed: `inert` parses them, and `safe_pickle` rebuilds the objects that it knows.
"""

import functools

from stylegan._moved import moved_module

__getattr__ = functools.partial(moved_module, __name__)
