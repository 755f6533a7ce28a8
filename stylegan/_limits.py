"""Upper limits on what users can request. docs/limits.md lists them, and `stylegan.data.limits` has those on data.

The fixed limits are far above any real use. Below them, the memory that a request needs is compared with the machine's.
Those estimates are lower bounds, so that nothing that could work is refused.
"""

import contextlib
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from dnnlib.errors import UserError

Item = TypeVar("Item")

NUMBER = 1e20  # For any number without a limit of its own. Every 64-bit integer is below it.
DURATION = 1e100  # In kimg or minutes. People write 1e99 to mean "never stop".
SEED = 2**32 - 1  # The largest seed that NumPy accepts.
METRIC_SEED = 2**64 - 1  # The largest seed that PyTorch accepts.
LISTED = 10**7  # Seeds or style indices in one list.
BATCH = 2**20
CELLS = 2**20  # Images in a grid.
PIXELS = 8192**2  # Pixels in a training image.
WIDTH = 2**20  # Channels of a layer, and the lengths of z and w.
DEPTH = 256  # Layers. Model files with more are not read.
BLUR = 1000  # In pixels. StyleGAN3 starts with 10.
METRIC_SAMPLES = 10**8
PROCESSES = 2**16  # Over all machines.
WORKERS = 1024
TIMEOUT_MINUTES = 10**8  # PyTorch counts nanoseconds in 64 bits, which overflow soon after this.
NESTING = 32  # Tables and lists inside each other, in one setting.
H264_SIDE, GIF_SIDE = 16384, 65535

_ALWAYS_AVAILABLE = 64 << 20  # Up to this many bytes, the machine's memory is not checked.
_PROCESS_BYTES = 150 << 20  # The private memory of a process that has imported PyTorch.
_GRID_COPIES = 3  # A grid is in memory as separate images, as one image, and in the file encoder.


def over(what: str, most: float) -> str:
    return f"{what} is over the limit of {most:,}"


def check(amount: float, most: float, what: str, way_out: str) -> None:
    """Raise `UserError` if `amount` exceeds `most`. `what` names the amount, as in `A batch of 5 images`."""
    if amount > most:
        raise UserError(f"{over(what, most)}. {way_out}")


def listed(seeds: Iterable[Item]) -> list[Item]:
    """Collect `seeds` in a list. Too long an iterable, such as an endless one, raises `UserError`."""
    held = list(itertools.islice(seeds, LISTED + 1))
    check(len(held), LISTED, "The number of seeds to hold at once", "Give fewer, or use stylegan.generate.")
    return held


def memory() -> int:
    """Return the bytes of main memory, or the limit set by `ulimit -v` or a container if that is lower."""
    import psutil

    bounds = [psutil.virtual_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):
        bounds.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    with contextlib.suppress(OSError, ValueError):  # With no limit, the file says "max".
        bounds.append(int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return min(bound for bound in bounds if bound > 0)


def check_memory(need: int, what: str, way_out: str) -> None:
    if need > _ALWAYS_AVAILABLE and need > (limit := memory()):
        raise UserError(
            f"{what} would take at least {_gib(need)} of memory, over this machine's limit of {_gib(limit)}. {way_out}"
        )


def check_grid(cells: int, shape: Sequence[int], way_out: str) -> None:
    """Check that a grid of `cells` uint8 images of this shape fits in memory."""
    what = f"A grid of {cells:,} images"
    check(cells, CELLS, what, way_out)
    check_memory(_GRID_COPIES * cells * math.prod(shape), what, way_out)


def check_pixels(size: Sequence[int]) -> None:
    check(math.prod(size), PIXELS, f"An image of {math.prod(size):,} pixels", "Lower --resolution.")


def check_processes(count: int) -> None:
    """Check that this machine has the memory to start `count` training processes."""
    check(count, PROCESSES, f"--gpus={count}", "Lower it.")
    check_memory(count * _PROCESS_BYTES, f"{count:,} processes", "Lower --gpus.")


def check_layers(depth: int, widest: int) -> None:
    """Check the size of a network. This raises `ValueError`, as the networks' constructors do."""
    if depth > DEPTH:
        raise ValueError(f"{over(f'num_layers={depth}', DEPTH)}; lower it")
    if widest > WIDTH:
        raise ValueError(f"{over(f'a layer of {widest:,} channels', WIDTH)}; make the network narrower")


def is_nested_too_deeply(value: Any) -> bool:
    """Return whether tables and lists are nested deeper than `NESTING`, which includes any that contain themselves."""
    level = [value]
    for _ in range(NESTING + 1):
        containers = {id(item): item for item in level if isinstance(item, Mapping | list | tuple)}.values()
        level = [inner for item in containers for inner in (item.values() if isinstance(item, Mapping) else item)]
    return bool(containers)


def _gib(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size < 2**70 else f"{size / 2**30:.1e} GiB"
