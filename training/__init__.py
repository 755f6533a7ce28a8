"""Training: the configuration, the losses, the trainer and its loop. `stylegan.train` is the entry point."""

import functools

from stylegan._moved import moved_module

__getattr__ = functools.partial(moved_module, __name__)
