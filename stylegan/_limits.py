"""How much can be asked for. docs/limits.md lists these bounds, and `stylegan.data.limits` has those on data.

The fixed ones are far above any real use. Below them, what must be held at once is compared with the machine's memory.
Such estimates are the least that the work can take, so that nothing sensible is refused.
"""

import contextlib
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from dnnlib.errors import UserError

Item = TypeVar("Item")

NUMBER = 1e20  # Any that has no limit of its own. The largest 64-bit integer is below it.
DURATION = 1e100  # In kimg or minutes. Some write 1e99 for "never".
SEED = 2**32 - 1  # NumPy's largest.
METRIC_SEED = 2**64 - 1  # PyTorch's largest.
LISTED = 10**7  # Seeds or styles that are held at once.
BATCH = 2**20
CELLS = 2**20  # Of a grid.
PIXELS = 8192**2  # Of a training image.
WIDTH = 2**20  # Channels of a layer, and the lengths of z and w.
DEPTH = 256  # Layers. Model files with more are not read.
BLUR = 1000  # In pixels. StyleGAN3 starts with 10.
METRIC_SAMPLES = 10**8
PROCESSES = 2**16  # Over all machines.
WORKERS = 1024
TIMEOUT_MINUTES = 10**8  # PyTorch's clocks count nanoseconds in 64 bits, which last about as long.
NESTING = 32  # Tables and lists inside each other, in one setting.
H264_SIDE, GIF_SIDE = 16384, 65535

_ALWAYS_THERE = 64 << 20  # Bytes for which it is not worth asking the system.
_PROCESS_BYTES = 150 << 20  # What a process has to itself once it has imported PyTorch.
_COPIES_OF_A_GRID = 3  # The cells, the whole, and the encoder's.


def over(what: str, most: float) -> str:
    return f"{what} is over the limit of {most:,}"


def check(amount: float, most: float, what: str, way_out: str) -> None:
    """`what` names the amount, as in `A batch of 5 images`."""
    if amount > most:
        raise UserError(f"{over(what, most)}. {way_out}")


def listed(seeds: Iterable[Item]) -> list[Item]:
    """`seeds` may be endless."""
    held = list(itertools.islice(seeds, LISTED + 1))
    check(len(held), LISTED, "The number of seeds to hold at once", "Give fewer, or use stylegan.generate.")
    return held


def memory() -> int:
    """The machine's bytes of main memory, or fewer if `ulimit -v` or a container allows fewer."""
    import psutil

    bounds = [psutil.virtual_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):
        bounds.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    with contextlib.suppress(OSError, ValueError):  # With no limit, the file says "max".
        bounds.append(int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return min(bound for bound in bounds if bound > 0)


def check_memory(need: int, what: str, way_out: str) -> None:
    if need > _ALWAYS_THERE and need > (limit := memory()):
        raise UserError(
            f"{what} would take at least {_gib(need)} of memory, over this machine's limit of {_gib(limit)}. {way_out}"
        )


def check_grid(cells: int, shape: Sequence[int], way_out: str) -> None:
    """`shape` is that of the uint8 image in each cell."""
    what = f"A grid of {cells:,} images"
    check(cells, CELLS, what, way_out)
    check_memory(_COPIES_OF_A_GRID * cells * math.prod(shape), what, way_out)


def check_pixels(size: Sequence[int]) -> None:
    check(math.prod(size), PIXELS, f"An image of {math.prod(size):,} pixels", "Lower --resolution.")


def check_processes(count: int) -> None:
    """Before so many are started on this machine."""
    check(count, PROCESSES, f"--gpus={count}", "Lower it.")
    check_memory(count * _PROCESS_BYTES, f"{count:,} processes", "Lower --gpus.")


def check_layers(depth: int, widest: int) -> None:
    """For the networks' constructors, which raise `ValueError`."""
    if depth > DEPTH:
        raise ValueError(f"{over(f'num_layers={depth}', DEPTH)}; lower it")
    if widest > WIDTH:
        raise ValueError(f"{over(f'a layer of {widest:,} channels', WIDTH)}; make the network narrower")


def is_nested_too_deeply(value: Any) -> bool:
    """So is a table that holds itself."""
    level = [value]
    for _ in range(NESTING + 1):
        containers = {id(item): item for item in level if isinstance(item, Mapping | list | tuple)}.values()
        level = [inner for item in containers for inner in (item.values() if isinstance(item, Mapping) else item)]
    return bool(containers)


def _gib(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size < 2**70 else f"{size / 2**30:.1e} GiB"
