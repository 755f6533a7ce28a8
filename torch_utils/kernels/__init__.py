"""Chooses between an operator's native kernels and its portable PyTorch version.

Native code is built, and checked against the portable version, at its first use. `STYLEGAN_KERNELS` says what happens
if either fails: `auto` takes the portable path after one warning, and `native` raises. `portable` never tries.
"""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from dnnlib.errors import UserError
from torch_utils.kernels import registry, selfcheck
from torch_utils.kernels.errors import BuildError, KernelError, Unsupported
from torch_utils.kernels.layout import packet_channels

_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
_EVERY_OPERATOR = "*"

_verdicts: dict[selfcheck.Case, bool] = {}
_failures: dict[tuple[str, str], KernelError] = {}  # By kind of device and operator.
_checking = threading.Lock()
_exporting = False
_is_exporting = getattr(torch.compiler, "is_exporting", lambda: False)  # This probe can go once 2.7 is the oldest.


def mode() -> str:
    chosen = os.environ.get("STYLEGAN_KERNELS") or "auto"
    if chosen not in ("auto", "native", "portable"):
        raise UserError(f"STYLEGAN_KERNELS={chosen} is not known. Set it to auto, native or portable.")
    return chosen


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Inside the block only PyTorch's own operators run, as a graph for another runtime needs."""
    global _exporting
    before, _exporting = _exporting, True
    try:
        yield
    finally:
        _exporting = before


def are_off() -> bool:
    """Whether only PyTorch's own operators may run: for a graph that is exported, and under `torch.func`.

    Ask this before looking at sizes, which would fix them in a graph that is being traced.
    """
    if _exporting or torch.jit.is_tracing():
        return True
    return _is_exporting() if torch.compiler.is_compiling() else _is_transformed()


class _Probe(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any) -> None:
        return None


def _is_transformed() -> bool:
    """Whether a transform of `torch.func` is running, which no kernel has rules for.

    PyTorch has no public way to ask, but it refuses a `Function` without `setup_context` exactly then. Trying one takes
    a few microseconds, so the trainer's own steps skip it. So do traces, in which the attempt would be recorded.
    """
    if registry._are_calls_direct or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    try:
        _Probe.apply()
    except RuntimeError:
        return True
    return False


def use_native(operator: str, x: Tensor, b: Tensor | None, impl: str, trial: selfcheck.Trial, *settings: Any) -> bool:
    """Whether the operator should run native kernels on `x` and the bias `b`.

    `impl` is the operators' argument of that name: `'cuda'` asks for native code on any device, `'ref'` for portable.
    `settings` go to `trial`, and must tell apart the calls that run different code. No kernel takes an empty tensor.
    """
    if impl not in ("cuda", "ref"):
        raise ValueError(f"impl must be 'cuda' (native kernels, on any device) or 'ref' (portable), not {impl!r}")
    if impl == "ref" or are_off() or not x.numel():
        return False
    case = (operator, trial, settings, x.device, x.dtype, packet_channels(x), needs_gradient(x, b))
    if torch.compiler.is_dynamo_compiling():
        from torch_utils.kernels.compiling import constant_verdict

        return constant_verdict(*case)
    if not _failures and _verdicts.get(case):  # type: ignore[call-overload]  # The usual answer, found quickly.
        return mode() != "portable"
    return verdict(selfcheck.Case(*case))


def needs_gradient(x: Tensor, b: Tensor | None) -> bool:
    return torch.is_grad_enabled() and (x.requires_grad or (b is not None and b.requires_grad))


def is_differentiated(*tensors: Tensor | None) -> bool:
    """Whether autograd follows any of these, backward or forward. If not, a kernel can be called without it."""
    is_recording = torch.is_grad_enabled()
    for tensor in tensors:
        if tensor is not None and ((is_recording and tensor.requires_grad) or unpack_dual(tensor).tangent is not None):
            return True
    return False


def failure(operator: str, device: torch.device) -> KernelError | None:
    """What has put this operator on the portable path, if anything has."""
    return _failures.get((device.type, _EVERY_OPERATOR)) or _failures.get((device.type, operator))


def verdict(case: selfcheck.Case) -> bool:
    """Whether the case has kernels that are wanted and pass their self-check."""
    if mode() == "portable" or case.device.type not in registry.BACKENDS or case.dtype not in _DTYPES:
        return False
    if case.device.type == "meta":
        return True
    if case not in _verdicts:
        with _checking:
            if case not in _verdicts and not failure(case.operator, case.device):
                _verdicts[case] = _try(case)
    if not _failures or not (error := failure(case.operator, case.device)):
        return _verdicts[case]
    if mode() == "native":
        raise type(error)(f"{error}\nUnset STYLEGAN_KERNELS to use the slower portable operators instead.")
    return False


def _try(case: selfcheck.Case) -> bool:
    try:
        selfcheck.run(case)
    except Unsupported:
        return False
    except KernelError as error:
        _failures[case.device.type, _EVERY_OPERATOR if isinstance(error, BuildError) else case.operator] = error
        if mode() == "auto":
            warnings.warn(f"{error}\nUsing portable PyTorch operators, which are much slower.", stacklevel=5)
        return False
    return True
