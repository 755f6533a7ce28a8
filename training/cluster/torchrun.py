"""Meeting the other ranks that `torchrun` has started."""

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
    So the living ones first agree on a part of the store that nobody has used.
    """
    with waiting_for("all ranks to start"):
        store, rank, count = next(dist.rendezvous("env://", timeout=timedelta(seconds=timeout_sec)))
        prefix = _welcome(store, count, timeout_sec) if rank == 0 else _knock(store, rank)
    return {"store": dist.PrefixStore(prefix, store), "rank": rank, "world_size": count}


def _knock(store: Any, rank: int) -> str:
    store.set(f"evergreen/knock/{rank}", token := uuid.uuid4().hex)
    prefix = store.get(f"evergreen/answer/{token}").decode()
    store.add(f"{prefix}/present", 1)
    return prefix


def _welcome(store: Any, count: int, timeout_sec: float) -> str:
    """Answers to the dead do no harm, and are repeated until the living have replaced their knocks."""
    prefix, deadline = f"evergreen/{uuid.uuid4().hex}", time.monotonic() + timeout_sec
    while (present := 1 + store.add(f"{prefix}/present", 0)) < count:
        if time.monotonic() > deadline:
            raise RuntimeError(f"only {present} of {count} ranks have come")
        for rank in range(1, count):
            store.set(f"evergreen/answer/{store.get(f'evergreen/knock/{rank}').decode()}", prefix)
        time.sleep(0.05)
    return prefix
