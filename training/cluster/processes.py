"""Running ranks as processes on this machine. If one of them or their parent dies, all the others end too."""

import functools
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from dnnlib._signals import Terminated
from dnnlib.errors import UserError
from stylegan import _limits
from stylegan.devices import pick_device
from torch_utils.distributed import RankLost, joined
from training.runs.interrupts import Interrupted, on_signals

_GRACE_SEC = 10  # After one rank fails, the others have this long to finish a write and report their own errors.


def check_devices(device: torch.device, processes: int) -> None:
    if device.type != "cpu":
        count = torch.cuda.device_count() - (device.index or 0) if device.type == "cuda" else 1
        if processes > count:
            raise UserError(f"--gpus={processes} asks for more than the {count} available. Use --gpus={count}.")
    _limits.check_processes(processes)


def run_on_devices(work: Callable[[], object], device: str, count: int, timeout_sec: float = 1800) -> None:
    """Call `work` in this process if `count` is 1, and otherwise in each of `count` new ranks."""
    check_devices(pick_device(device), count)
    if count == 1:
        work()
    else:
        run_ranks(functools.partial(_as_rank, work, device, timeout_sec), count)


def _as_rank(work: Callable[[], object], device: str, timeout_sec: float, rendezvous: dict[str, Any]) -> None:
    with joined(pick_device(device), timeout_sec, **rendezvous):
        work()


def run_ranks(work: Callable[[dict[str, Any]], None], count: int) -> None:
    """Call `work` in `count` processes, each with its keywords for `init_process_group`."""
    context, threads = multiprocessing.get_context("spawn"), max(torch.get_num_threads() // count, 1)
    errors = context.SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        rendezvous = {"init_method": Path(folder, "ranks").as_uri(), "world_size": count}
        ranks = [
            context.Process(target=_rank, args=(work, rendezvous | {"rank": rank}, threads, errors))
            for rank in range(count)
        ]
        try:
            for process in ranks:
                process.start()
            with on_signals(lambda: _pass_on_stop(ranks)):
                _wait(ranks)
            codes = [process.exitcode for process in ranks]
        finally:
            for process in ranks:
                if process.pid:
                    process.kill()
                    process.join()
    if any(codes):
        reported = [errors.get() for _ in iter(errors.empty, True)]
        raise _first_cause(reported, codes)


def _pass_on_stop(ranks: list[Any]) -> None:
    if sys.platform != "win32":  # There it would kill them, and Ctrl-C has reached them anyway.
        for process in ranks:
            process.terminate()


def _wait(ranks: list[Any]) -> None:
    while (running := [process for process in ranks if process.is_alive()]) and not any(p.exitcode for p in ranks):
        multiprocessing.connection.wait([process.sentinel for process in running], timeout=1)
    deadline = time.monotonic() + _GRACE_SEC
    for process in ranks:
        process.join(max(deadline - time.monotonic(), 0))


def _first_cause(reported: list[UserError], codes: list[int | None]) -> UserError:
    """The error that started it all. When one rank fails, the others only report that they lost it."""
    if causes := [error for error in reported if not isinstance(error, RankLost)]:
        return min(causes, key=lambda error: isinstance(error, Interrupted))
    losses = [f"Rank {rank} had stalled." for rank, code in enumerate(codes) if code is None]
    losses += [f"Rank {rank} was killed by signal {-code}." for rank, code in enumerate(codes) if code and code < 0]
    return RankLost(" ".join([*losses, *map(str, reported[:1])]) or "A rank ended without saying why.")


def _rank(work: Callable[[dict[str, Any]], None], rendezvous: dict[str, Any], threads: int, errors: Any) -> None:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    os.environ["LOCAL_RANK"] = str(rendezvous["rank"])
    torch.set_num_threads(threads)
    try:
        work(rendezvous)
    except (KeyboardInterrupt, Terminated):
        errors.put(Interrupted("Stopped in the middle of a step. The run can resume from its last checkpoint."))
        os._exit(128 + signal.SIGINT)
    except Exception as error:
        crash = UserError(f"Rank {rendezvous['rank']} failed:\n{traceback.format_exc()[-4000:]}")
        errors.put(error if isinstance(error, UserError) else crash)
        sys.stdout.flush()
        if isinstance(error, Interrupted):  # All ranks have stopped together, so each can free its semaphores.
            sys.exit(1)
        os._exit(1)  # An orderly exit could wait for ranks that are gone.


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
