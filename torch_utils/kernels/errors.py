"""Why a native kernel does not run."""

from dnnlib.errors import UserError


class KernelError(UserError):
    """Native kernels are unavailable on this machine, or give wrong results."""


class BuildError(KernelError):
    """Kernels cannot be compiled or loaded."""


class Unsupported(Exception):
    """No kernel is meant for these arguments. This is not a fault: the portable version runs instead."""
