"""Compares an operator's native kernels with its portable version, on a small input."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_utils.kernels import build
from torch_utils.kernels.errors import KernelError

Trial = Callable[..., Tensor]
"""`trial(x, native, *settings)` applies an operator to `x`, with other operands made by `exact_noise`."""

# By `packet_channels`. Each is larger than a CUDA tile, and the channels-last ones fill a CPU vector and a part of one.
_SHAPES = {0: (2, 3, 67, 37), 1: (2, 17, 29, 27), 2: (2, 18, 29, 27), 4: (2, 20, 29, 27), 8: (2, 24, 29, 27)}


class Case(NamedTuple):
    """Everything that decides which compiled code a call and its derivatives run."""

    operator: str
    trial: Trial
    settings: tuple[Any, ...]
    device: torch.device
    dtype: torch.dtype
    packet_channels: int
    differentiable: bool


def exact_noise(shape: tuple[int, ...], device: torch.device, seed: int) -> Tensor:
    """Eighths from -1 to 1. Sums of their products are exact, so both paths take the same side of a ReLU."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-8, 9, shape, generator=generator, dtype=torch.float32, device="cpu").div_(8).to(device)


def run(case: Case) -> None:
    """Raise `KernelError` unless the values, and if needed two derivatives, are those of the portable path on a CPU."""
    # A new thread is free of the caller's inference mode, autocast, tracing, hooks and stream.
    with ThreadPoolExecutor(1) as thread:
        check = thread.submit(_compare, case)
        try:
            check.result()
        finally:
            while not check.done():  # A signal has ended the wait, and the stop need not wait for a compiler.
                build.cancel()
                wait([check], timeout=0.05)


def _compare(case: Case) -> None:
    # The caller may be the device's autograd thread, which cannot serve our backward passes while it waits for them.
    with torch.autograd.set_multithreading_enabled(False):
        native = list(_results(case, True))
        portable = _results(case._replace(device=torch.device("cpu"), dtype=torch.float32), False)
        tolerance = max(2 * torch.finfo(case.dtype).eps, 1e-4)
        for (name, got), (_, expected) in zip(native, portable, strict=True):
            error = (got - expected.to(got.device)).abs().max() / expected.abs().max().clamp(min=1).item()
            if not error <= tolerance:
                raise KernelError(
                    f"The native {case.operator} kernel failed its self-check on {case.device}: its {name} in "
                    f"{case.dtype} is off by {error.item():.2g}. The compiler or the driver may be at fault. "
                    "Update them, and report this with the output of `stylegan doctor`."
                )


def _results(case: Case, native: bool) -> Iterator[tuple[str, Tensor]]:
    layout = torch.channels_last if case.packet_channels else torch.contiguous_format

    def noise(shape: tuple[int, ...], seed: int) -> Tensor:
        values = exact_noise(shape, case.device, seed).to(case.dtype, memory_format=layout)
        return values.requires_grad_(case.differentiable)

    x = noise(_SHAPES[case.packet_channels], 0)
    y = case.trial(x, native, *case.settings)
    yield "result", y.detach()
    if case.differentiable:
        dy = noise(y.shape, 1)
        # A gradient that is not differentiated again may have a kernel of its own.
        yield "gradient", torch.autograd.grad(y, x, dy, retain_graph=True)[0]
        (dx,) = torch.autograd.grad((y * dy).sum(), x, create_graph=True)
        yield "gradient", dx.detach()
        for second in torch.autograd.grad((dx * noise(x.shape, 2)).sum(), (dy, x), materialize_grads=True):
            yield "second derivative", second.detach()
