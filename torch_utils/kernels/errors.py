"""Why a native kernel does not run."""

from dnnlib.errors import UserError


class KernelError(UserError):
    """Native kernels cannot be trusted or had on this machine."""


class BuildError(KernelError):
    """Kernels cannot be compiled or loaded."""


class Unsupported(Exception):
    """No kernel is meant for these arguments. Simpler operators serve, and nothing is amiss."""
