"""Runs every kernel's self-check on a device, and measures its speed."""

import functools
import itertools
import time
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from stylegan.devices import synchronize
from torch_utils import kernels
from torch_utils.kernels.errors import KernelError
from torch_utils.ops.bias_act import activation_funcs, bias_act
from torch_utils.ops.filtered_lrelu import filtered_lrelu
from torch_utils.ops.modulate import Finish, modulate
from torch_utils.ops.upfirdn2d import downsample2d, filter2d, setup_filter, upsample2d

Operator = Callable[..., Tensor]

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_LAYOUTS = (torch.contiguous_format, torch.channels_last)
_MIN_SECONDS = 0.05


class Bandwidth(NamedTuple):
    """In GB/s of input and output, which is all that a perfect kernel would move."""

    name: str
    planar: float
    channels_last: float
    portable: float  # Measured in the planar layout.


def operators(device: torch.device) -> dict[str, Operator]:
    """Each kind of call that the networks and the augmentation make. Names start with the operator's."""
    short, medium, long, blur = (setup_filter([1] * taps, device) for taps in (4, 12, 24, 61))
    bind = functools.partial
    calls: dict[str, Operator] = {f"bias_act {act}": bind(bias_act, act=act, clamp=256) for act in activation_funcs}
    calls["modulate lrelu"] = _modulate
    for name, resample in (("blur", filter2d), ("up", upsample2d), ("down", downsample2d)):
        calls |= {f"upfirdn2d {name} 4x4": bind(resample, f=short), f"upfirdn2d {name} 12": bind(resample, f=medium)}
    calls["upfirdn2d blur 61"] = bind(filter2d, f=blur)
    for kind, fd, paddings in (("separable", medium, (9, -6)), ("radial", medium.outer(medium), (11, -2))):
        for up, fu, padding in zip((2, 4), (medium, long), paddings, strict=True):
            calls[f"filtered_lrelu {kind} up {up}"] = bind(filtered_lrelu, fu=fu, fd=fd, up=up, down=2, padding=padding)
    return calls


def _modulate(x: Tensor, impl: str = "cuda") -> Tensor:
    ones = functools.partial(torch.ones, device=x.device)
    return modulate(x, ones(x.shape[:2]), Finish(ones(x.shape[2:]), None, ones(x.shape[1]), "lrelu"), impl)


def check_kernels(device: torch.device) -> Iterator[tuple[str, str | None]]:
    """Each call's name and its fault, if it has one in any type or layout, forward or in two derivatives."""
    for name, operator in operators(device).items():
        try:
            with warnings.catch_warnings(action="ignore"):
                for dtype, layout in itertools.product(DTYPES, _LAYOUTS):
                    x = torch.ones(1, 8, 16, 16, dtype=dtype, device=device).contiguous(memory_format=layout)
                    operator(x.requires_grad_())
        except KernelError:
            pass  # STYLEGAN_KERNELS=native raises what `failure` returns.
        fault = kernels.failure(name.split()[0], device)
        yield name, None if fault is None else str(fault)


@torch.no_grad()
def measure_bandwidth(device: torch.device, shape: tuple[int, ...] | None = None) -> Iterator[Bandwidth]:
    """Forward passes in float16, after a plain copy for comparison."""
    # Up to half a gigabyte, so that a kernel outlasts its launch. Upsampling needs about 12 times that.
    shape = shape or (min(max(torch.cuda.mem_get_info(device)[0] >> 29, 1), 32), 128, 256, 256)
    planar = torch.randn(shape, dtype=torch.float16, device=device)
    channels_last = planar.contiguous(memory_format=torch.channels_last)
    yield Bandwidth("copy", *[_gigabytes_per_second(torch.clone, planar)] * 3)
    for name, operator in operators(device).items():
        native = [_gigabytes_per_second(operator, x) for x in (planar, channels_last)]
        # One image at a time: the portable filtered_lrelu stores 16 times its input, more than once.
        yield Bandwidth(
            name, native[0], native[1], _gigabytes_per_second(functools.partial(operator, impl="ref"), planar[:1])
        )


def _gigabytes_per_second(operator: Operator, x: Tensor) -> float:
    moved, repeats = x.nbytes + operator(x).nbytes, 1
    while True:
        synchronize(x.device)
        start = time.perf_counter()
        for _ in range(repeats):
            operator(x)
        synchronize(x.device)
        if (seconds := time.perf_counter() - start) >= _MIN_SECONDS:
            return moved * repeats / seconds / 1e9
        repeats *= 4
