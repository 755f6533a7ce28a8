"""Collective operations that do nothing in a single process, and whose errors say what was being waited for."""

import contextlib
import os
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from dnnlib.durations import format_time
from dnnlib.errors import UserError, first_line
from dnnlib.notices import notify

Value = TypeVar("Value")

# Some waits get a longer timeout, since a rank may have a dataset to download and prepare.
_START_UP_TIMEOUT_FACTOR = 12


class RankLost(UserError):
    """Another rank died or stalled. If that rank reported an error of its own, show that error instead."""


@dataclass
class _Job:
    on_host: Any = None  # A gloo group for data that is not on the device. `None` is the default group.
    long_timeout: Any = None
    awaited: str | None = None
    since: float = field(default_factory=time.monotonic)


_job = _Job()
# Freeing a gloo group joins its threads while holding the interpreter, which one of them may still need in order to
# release the last message. PyTorch 2.4 then hangs, so groups are kept until the process ends.
_retired: list[Any] = []


def is_active() -> bool:
    return dist.is_available() and dist.is_initialized()


def world_size() -> int:
    return dist.get_world_size() if is_active() else 1


def rank() -> int:
    return dist.get_rank() if is_active() else 0


def own_device(device: torch.device) -> torch.device:
    """Return this rank's device. The ranks on a machine take consecutive GPUs, starting at `device`."""
    return torch.device("cuda", (device.index or 0) + local_rank()) if device.type == "cuda" else device


def local_rank() -> int:
    """Return this process's index among the ranks on this machine."""
    return int(os.environ.get("LOCAL_RANK", rank())) if is_active() else 0


@contextlib.contextmanager
def joined(device: torch.device, timeout_sec: float, **meeting: Any) -> Iterator[None]:
    """Join the process group inside the block, after testing communication. `meeting` is for `init_process_group`."""
    global _job
    timeout, finished = timedelta(seconds=timeout_sec), threading.Event()
    backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
    with waiting_for("all ranks to start"):
        dist.init_process_group(backend, timeout=timeout, **meeting)
        on_host, long_timeout = (
            dist.new_group(backend="gloo", timeout=timeout * factor) for factor in (1, _START_UP_TIMEOUT_FACTOR)
        )
        _job = _Job(on_host, long_timeout)
    if device.type == "cuda":
        torch.cuda.set_device(own_device(device))
    if not sum_(torch.ones(2**16, device=device.type), "the test of communication").eq(world_size()).all():
        raise UserError(f"{backend} adds up wrongly between the ranks. Try NCCL_P2P_DISABLE=1, or update the driver.")
    if backend == "nccl":
        threading.Thread(target=_announce_stalls, args=(0.9 * timeout_sec, finished), daemon=True).start()
    try:
        yield
    finally:
        finished.set()
    _retired.extend([dist.group.WORLD, on_host, long_timeout])
    _job = _Job()
    dist.destroy_process_group()  # Not after a failure, when it could wait for ranks that are gone.


def _announce_stalls(seconds: float, finished: threading.Event) -> None:
    """Report a stall shortly before NCCL's timeout, which ends the process without an exception that we could catch."""
    while not finished.wait(seconds / 20):
        if _job.awaited and time.monotonic() - _job.since > seconds:
            notify(f"Rank {rank()} has made no progress for {format_time(seconds)}. It last waited for {_job.awaited}.")
            _job.awaited = None


@contextlib.contextmanager
def waiting_for(what: str) -> Iterator[None]:
    """Turn a failed collective in the block into `RankLost`, with a message that names `what` it was waiting for."""
    who = f"Rank {rank()}" if is_active() else "This rank"
    _job.awaited, _job.since = what, time.monotonic()
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.cuda.OutOfMemoryError):
            raise
        raise RankLost(
            f"{who} gave up after {format_time(time.monotonic() - _job.since)} of waiting for {what}: another rank has "
            "died or stalled, or cannot be reached. Run the command again with --continue; if ranks are only slow, "
            f"raise --timeout. PyTorch said: {first_line(error)[:300]}"
        ) from error


def sum_(tensor: Tensor, what: str = "a sum") -> Tensor:
    """Replace `tensor` by its sum over all ranks."""
    if is_active():
        with waiting_for(what):
            dist.all_reduce(tensor)
    return tensor


def largest(number: int, what: str) -> int:
    """Return the maximum of all ranks' numbers. This runs on the host, so it does not wait for the device."""
    if not is_active():
        return number
    with waiting_for(what):
        dist.all_reduce(shared := torch.tensor(number, device="cpu"), dist.ReduceOp.MAX, _job.on_host)
    return int(shared)


def broadcast_(tensors: Iterable[Tensor]) -> None:
    """Give every rank the values of rank 0."""
    if is_active():
        with waiting_for("rank 0's weights"):
            for tensor in tensors:
                dist.broadcast(tensor.detach(), src=0)


def from_first(value: Value, what: str) -> Value:
    """Return rank 0's `value` on every rank. It uses the long timeout, as the start of a run can be slow."""
    box = [value]
    if is_active():
        with waiting_for(what):
            _job.awaited = None
            dist.broadcast_object_list(box, src=0, group=_job.long_timeout)
    return box[0]


def from_all(value: Value, what: str, patiently: bool = False) -> list[Value]:
    """Return every rank's `value`, in rank order. `patiently` selects the long timeout."""
    values = [value] * world_size()
    if is_active():
        with waiting_for(what):
            _job.awaited = None if patiently else what
            dist.all_gather_object(values, value, group=_job.long_timeout if patiently else _job.on_host)
    return values


def average_gradients(
    parameters: Iterable[nn.Parameter], limit: float = 1e5, *, loss: Tensor | None = None, what: str = "the gradients"
) -> Tensor:
    """Average the parameters' gradients over all ranks, in one all-reduce. NaN becomes 0, and infinity `limit`.

    If any rank's `loss` is non-finite, or most of the gradient is, the whole gradient is set to 0. The result is a
    boolean tensor that says whether this happened.
    """
    reached = [(parameter, parameter.grad) for parameter in parameters if parameter.grad is not None]
    if not reached:
        return torch.tensor(False)
    last = reached[0][1].new_zeros(1) if loss is None else loss.reshape(1)
    flat = torch.cat([*(grad.flatten() for _, grad in reached), last])
    if is_active():
        sum_(flat, what).div_(world_size())
    elif flat.is_cpu and flat.sum().isfinite() and all(grad.is_contiguous() for _, grad in reached):
        return torch.tensor(False)  # Nothing would change. On a GPU, finding that out would make the host wait.
    is_finite = flat.abs().lt_(torch.inf)  # As floats. Counting booleans would copy them into 8 bytes each.
    is_non_finite = is_finite[-1] * is_finite.mean() < 0.5
    del is_finite
    flat.nan_to_num_(nan=0, posinf=limit, neginf=-limit).mul_(~is_non_finite)
    start = 0
    for parameter, grad in reached:
        # Fused optimisers walk a parameter and its gradient in memory order, so the layouts have to agree.
        if parameter.is_contiguous():
            parameter.grad = flat.as_strided(parameter.shape, parameter.stride(), start)
        else:
            grad.copy_(flat[start : start + grad.numel()].view(grad.shape))
        start += grad.numel()
    return is_non_finite
