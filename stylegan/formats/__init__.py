"""Reading and writing network files."""

import functools

from stylegan._moved import moved_module

__getattr__ = functools.partial(moved_module, __name__)
