"""The rendezvous with the other ranks that `torchrun` has started."""

import os
import time
import uuid
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from torch_utils.distributed import waiting_for


def is_under_torchrun() -> bool:
    return {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()


def torchrun_meeting(timeout_sec: float) -> dict[str, Any]:
    """Keywords for `init_process_group`.

    After a restart, torchrun's store still holds the addresses of the dead ranks, and PyTorch would connect to those.
    So the new ranks first agree on a key prefix that nobody has used.
    """
    with waiting_for("all ranks to start"):
        store, rank, count = next(dist.rendezvous("env://", timeout=timedelta(seconds=timeout_sec)))
        prefix = _hand_out_prefix(store, count, timeout_sec) if rank == 0 else _request_prefix(store, rank)
    return {"store": dist.PrefixStore(prefix, store), "rank": rank, "world_size": count}


def _request_prefix(store: Any, rank: int) -> str:
    """Post a request with a fresh token, and wait until rank 0 answers that token with the prefix."""
    store.set(f"evergreen/request/{rank}", token := uuid.uuid4().hex)
    prefix = store.get(f"evergreen/answer/{token}").decode()
    store.add(f"{prefix}/present", 1)
    return prefix


def _hand_out_prefix(store: Any, count: int, timeout_sec: float) -> str:
    """On rank 0, choose a new prefix and answer every rank's request with it.

    A request may be left over from a process that has died. Answering it does no harm, so the requests are read and
    answered repeatedly until all ranks have confirmed.
    """
    prefix, deadline = f"evergreen/{uuid.uuid4().hex}", time.monotonic() + timeout_sec
    while (present := 1 + store.add(f"{prefix}/present", 0)) < count:
        if time.monotonic() > deadline:
            raise RuntimeError(f"only {present} of {count} ranks have joined")
        for rank in range(1, count):
            store.set(f"evergreen/answer/{store.get(f'evergreen/request/{rank}').decode()}", prefix)
        time.sleep(0.05)
    return prefix
