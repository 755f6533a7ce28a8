"""Choosing where networks run."""

import contextlib
import platform
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from dnnlib.errors import UserError
from dnnlib.notices import notify_once
from stylegan.diagnosis._obstacles import obstacle
from torch_utils.kernels.cache import prepare_pytorch_cache

_MOST_ELEMENTS = 2**31 - 1  # For tensors with more elements, cuDNN has only slow algorithms, or none.
_OUTSIDE_PYTORCH = 256 << 20  # Bytes for what PyTorch's allocator does not count: libraries' code and CUDA graphs.
_OUT_OF_MEMORY_PHRASES = (
    *("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED", "std::bad_alloc"),
    # cuDNN says this when it cannot allocate the workspace for any of its algorithms.
    *("unable to find an engine", "Unable to find a valid cuDNN algorithm"),
)


def parse_device(name: str | torch.device) -> torch.device:
    """Parse a device's name, without checking that the machine has that device."""
    if not re.fullmatch(r"(cpu|cuda|mps)(:(0|[1-9][0-9]?))?", str(name)):
        raise UserError(f"Unknown device {str(name)!r}. Choose auto, cpu, cuda, a GPU such as cuda:1, or mps.")
    return torch.device(name)


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """Return the named device, after checking that it works. `auto` prefers CUDA, then MPS, then the CPU."""
    with warnings.catch_warnings(action="ignore"):  # We explain driver problems ourselves, below.
        present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = parse_device(next(kind for kind in present if present[kind]) if name == "auto" else name)
    if device.type == "cuda":
        check_gpus(device)
    elif name == "auto" and (reason := obstacle()):
        notify_once(f"Note: running on the CPU. {reason}")
    if not present[device.type]:
        raise UserError(
            f"PyTorch {torch.__version__} finds no {device.type} device. Run `stylegan doctor` to learn why, or use "
            "--device=cpu."
        )
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"There is no {device}: this machine has {torch.cuda.device_count()} GPUs, counted from 0.")
    if device.type == "cuda":
        prepare_pytorch_cache()
    return device


def check_gpus(name: str | torch.device, count: int = 1) -> None:
    """Raise `UserError` if `name` is `auto` or a GPU, and one of the `count` GPUs from there on is unusable."""
    device = parse_device("cuda" if name == "auto" else name)
    if device.type == "cuda" and (reason := obstacle(device.index or 0, count)):
        raise UserError(f"{reason}\nTo go on without the GPU, which is far slower, give --device=cpu.")


def free_memory(device: torch.device) -> int:
    """How many more bytes this process could reserve on a CUDA device."""
    free, total = torch.cuda.mem_get_info(device)
    # The user may have limited the process's share of the memory. Older releases of PyTorch cannot report that limit.
    share = getattr(torch.cuda, "get_per_process_memory_fraction", lambda index: 1)(_device_index(device))
    return max(min(free, int(share * total) - torch.cuda.memory_reserved(device)), 0)


def forbid_spilling(device: torch.device) -> None:
    """On Windows and WSL, limit this process to the memory that the card has free.

    There the driver does not refuse an allocation that does not fit. It moves tensors to main memory, and training
    becomes many times slower with no error. With a limit, PyTorch raises instead, and the batch is split.
    """
    if sys.platform == "win32" or "microsoft" in platform.release().lower():
        free, total = torch.cuda.mem_get_info(device)
        limit = torch.cuda.memory_reserved(device) + min(free_memory(device), free - _OUTSIDE_PYTORCH)
        torch.cuda.set_per_process_memory_fraction(max(limit, 0) / total, _device_index(device))


def _device_index(device: torch.device) -> int:
    return torch.cuda.current_device() if device.index is None else device.index


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return device.type.upper()
    threads = torch.get_num_threads()
    return f"CPU, {threads} {'thread' if threads == 1 else 'threads'}"


def synchronize(device: torch.device) -> None:
    """Wait until the device has done all that it was asked to."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the random numbers of `device` inside the block, and restore their previous state after it."""
    source: Any = torch if device.type == "cpu" else getattr(torch, device.type)
    where = () if device.type == "cpu" else (device,)
    before = source.get_rng_state(*where)
    source.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), *where)
    try:
        yield
    finally:
        source.set_rng_state(before, *where)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` means that memory ran out. Most allocators say so only in the text of their message."""
    return isinstance(error, torch.cuda.OutOfMemoryError | MemoryError) or any(
        part in str(error) for part in _OUT_OF_MEMORY_PHRASES
    )
