"""How much of a whole run is not spent in its loss phases."""

import contextlib
import io
import tempfile
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

from benchmarks.measure import Figure
from stylegan_cli.train import train
from training.trainer import Trainer


def figures() -> Iterator[Figure]:
    yield Figure("Time of the preset tiny outside its loss phases", share_outside("--cfg=tiny"), "{:.1%}", at_most=0.1)


def share_outside(*flags: str) -> float:
    """That includes setting up, data, optimisers, the average of G, logs, samples, snapshots and checkpoints."""
    inside, accumulate = 0.0, Trainer._accumulate

    def timed(*arguments: Any) -> Any:
        nonlocal inside
        start = time.perf_counter()
        result = accumulate(*arguments)
        inside += time.perf_counter() - start
        return result

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Trainer, "_accumulate", timed):
        start = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            train.main([*flags, "--device=cpu", f"--outdir={folder}"], standalone_mode=False)
        return 1 - inside / (time.perf_counter() - start)
