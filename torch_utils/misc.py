"""Small helpers for modules and tensors, under the names that StyleGAN code expects here."""

import contextlib
import functools
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor, nan_to_num, nn

from torch_utils import distributed
from torch_utils.sampler import InfiniteSampler
from torch_utils.summary import print_module_summary

__all__ = [
    "InfiniteSampler",
    "assert_shape",
    "check_ddp_consistency",
    "constant",
    "copy_params_and_buffers",
    "ddp_sync",
    "named_params_and_buffers",
    "nan_to_num",
    "params_and_buffers",
    "print_module_summary",
    "profiled_function",
    "suppress_tracer_warnings",
]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_constants: dict[tuple[Any, ...], Tensor] = {}


def named_params_and_buffers(module: nn.Module) -> list[tuple[str, Tensor]]:
    return [*module.named_parameters(), *module.named_buffers()]


def params_and_buffers(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


@torch.no_grad()
def copy_params_and_buffers(src_module: nn.Module, dst_module: nn.Module, require_all: bool = False) -> None:
    """Copy the tensors that both modules have under one name. With `require_all`, `dst_module` may have no others."""
    sources, targets = dict(named_params_and_buffers(src_module)), dict(named_params_and_buffers(dst_module))
    if require_all and (missing := [name for name in targets if name not in sources]):
        raise AssertionError(f"the source module has no {', '.join(missing)}")
    for name in targets.keys() & sources.keys():
        targets[name].copy_(sources[name])


def assert_shape(tensor: Tensor, ref_shape: Sequence[int | None]) -> None:
    """Raise `AssertionError` unless `tensor` has this shape. `None` matches any size."""
    fits = (wanted is None or size == wanted for size, wanted in zip(tensor.shape, ref_shape, strict=True))
    if tensor.ndim != len(ref_shape) or not all(fits):
        raise AssertionError(f"expected a tensor of shape {list(ref_shape)}, got {list(tensor.shape)}")


def constant(
    value: Any,
    shape: Sequence[int] | None = None,
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
    memory_format: torch.memory_format | None = None,
) -> Tensor:
    """A tensor of `value`, broadcast to `shape`, that is sent to its device only once. Do not write to it."""
    array = np.array(value)
    size = array.shape if shape is None else np.broadcast_shapes(array.shape, tuple(shape))
    dtype, device = dtype or torch.get_default_dtype(), torch.device(device or "cpu")
    key = (array.tobytes(), array.dtype, array.shape, size, dtype, device, memory_format)
    if key not in _constants:
        with torch.inference_mode(False):  # An inference tensor could not be used in a later training step.
            tensor = torch.as_tensor(array, dtype=dtype).to(device).expand(size)
            _constants[key] = tensor.contiguous(memory_format=memory_format or torch.contiguous_format)
    return _constants[key]


def profiled_function(fn: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorator: the function's calls appear under its name in PyTorch's profiler."""

    @functools.wraps(fn)
    def profiled(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with torch.profiler.record_function(fn.__name__):
            return fn(*args, **kwargs)

    return profiled


@contextlib.contextmanager
def suppress_tracer_warnings() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning):
        yield


def ddp_sync(module: nn.Module, sync: bool) -> contextlib.AbstractContextManager[None]:
    """Unless `sync`, backward passes in the block leave a `DistributedDataParallel` module's gradients unreduced."""
    wrapped = isinstance(module, nn.parallel.DistributedDataParallel)
    return module.no_sync() if wrapped and not sync else contextlib.nullcontext()  # type: ignore[operator]


def check_ddp_consistency(module: nn.Module, ignore_regex: str | None = None) -> None:
    """Raise `AssertionError` if a tensor differs from rank 0's, unless `ClassName.tensor.name` matches the pattern."""
    drifted = []
    for name, tensor in named_params_and_buffers(module):
        label = f"{type(module).__name__}.{name}"
        if ignore_regex is None or not re.fullmatch(ignore_regex, label):
            leader = tensor.detach().clone()
            distributed.broadcast_([leader])
            if not torch.allclose(tensor, leader, rtol=0, atol=0, equal_nan=True):
                drifted.append(label)
    if drifted:
        raise AssertionError(f"these tensors differ from rank 0's: {', '.join(drifted)}")
