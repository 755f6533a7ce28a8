"""Trains on noise for `benchmarks.steps`, in this checkout or in an older one. It uses only what every release has.

Each of its turns is sixteen steps.
"""

import os
import time
from collections.abc import Iterator
from typing import Any

import torch
from training.device import prepared_device  # type: ignore[import-not-found]  # Every release has this name.

from benchmarks.null_gpu import Counts
from benchmarks.turns import serve
from stylegan.data.dataset import Dataset
from torch_utils.kernels import selfcheck
from training.config.translation import options_for_shape
from training.trainer import Trainer

_STEPS = 16  # Holds each lazy regulariser in its true share.


def costs(resolution: int, **settings: Any) -> Iterator[dict[str, float]]:
    """Those of an average step, again and again. Allocated memory is the peak, and reserved what is held now."""
    selfcheck.run = lambda case: None  # Older releases compare values here, and the null GPU has none.
    options = options_for_shape(resolution, **settings)
    with prepared_device(options) as device:
        trainer = Trainer(options, Dataset("noise", [1, 3, resolution, resolution]), device)
        batch = options.batch_size
        reals = torch.rand(batch, 3, resolution, resolution, device=device), torch.zeros(batch, 0, device=device)
        while True:
            before, start = Counts.now() if "NULL_GPU_MEGABYTES" in os.environ else None, time.perf_counter()
            for _ in range(_STEPS):
                trainer.step(*reals)
            result = {"ms": 1000 * (time.perf_counter() - start) / _STEPS}
            if before:
                result |= {name: count / _STEPS for name, count in before.since()._asdict().items()}
                result["allocated"] = getattr(trainer, "peak_bytes", torch.cuda.max_memory_allocated)() / 2**30
                result["reserved"] = torch.cuda.memory_reserved() / 2**30
            yield result


if __name__ == "__main__":
    serve(costs)
