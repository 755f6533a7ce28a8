"""Chooses between an operator's native kernel and its portable PyTorch version.

`STYLEGAN_KERNELS` is `auto` (native where it can be built, else portable after one warning), `native` (a failed build
is an error) or `portable`.
"""

import os
import warnings

import torch
from torch import Tensor

from dnnlib.errors import UserError
from torch_utils.kernels import cpu
from torch_utils.kernels.build import BuildError

_failure: BuildError | None = None


def use_native(x: Tensor, impl: str) -> bool:
    """Whether an operator should run its native kernel on `x`. The first call that says so builds the kernels.

    `impl` is the operators' argument of that name: `'cuda'` asks for native code on any device, `'ref'` for portable.
    """
    global _failure
    if impl not in ("cuda", "ref"):
        raise ValueError(f"impl must be 'cuda' (native kernels, on any device) or 'ref' (portable), not {impl!r}")
    mode = os.environ.get("STYLEGAN_KERNELS") or "auto"
    if mode not in ("auto", "native", "portable"):
        raise UserError(f"STYLEGAN_KERNELS={mode} is not known. Set it to auto, native or portable.")
    if impl == "ref" or mode == "portable" or not x.is_cpu or not x.is_floating_point() or torch.jit.is_tracing():
        return False
    if _failure is None:
        try:
            cpu.library(x.dtype)
            return True
        except BuildError as error:
            _failure = error
            if mode == "auto":
                warnings.warn(f"{error}\nUsing portable PyTorch operators, which are much slower.", stacklevel=2)
    if mode == "native":
        raise BuildError(f"{_failure}\nUnset STYLEGAN_KERNELS to use the slower portable operators instead.")
    return False
