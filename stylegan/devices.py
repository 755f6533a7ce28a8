"""Choosing where networks run."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import torch

from dnnlib.errors import UserError
from torch_utils.kernels.cache import prepare_pytorch_cache


def parse_device(name: str | torch.device) -> torch.device:
    """The device of this name, whether or not the machine has it."""
    if not re.fullmatch(r"(cpu|cuda|mps)(:(0|[1-9][0-9]?))?", str(name)):
        raise UserError(f"Unknown device {str(name)!r}. Choose auto, cpu, cuda, a GPU such as cuda:1, or mps.")
    return torch.device(name)


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, which must exist. `auto` is the first of CUDA, MPS and the CPU that does."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = parse_device(next(kind for kind in present if present[kind]) if name == "auto" else name)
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


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU, {torch.get_num_threads()} threads" if device.type == "cpu" else device.type.upper()


def synchronize(device: torch.device) -> None:
    """Wait until the device has done all that it was asked to."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Inside the block, random draws on `device` follow from `seed`. After it, they go on as if it had not been."""
    source: Any = torch if device.type == "cpu" else getattr(torch, device.type)
    where = () if device.type == "cpu" else (device,)
    before = source.get_rng_state(*where)
    source.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), *where)
    try:
        yield
    finally:
        source.set_rng_state(before, *where)


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has an exception of its own for this."""
    phrases = "out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED"
    return isinstance(error, torch.cuda.OutOfMemoryError | MemoryError) or any(part in str(error) for part in phrases)
