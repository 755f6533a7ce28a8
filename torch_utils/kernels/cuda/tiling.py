"""How `filtered_lrelu.cu` divides its work. The limits follow from the hardware's sizes, and are not tuned on a GPU."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from torch_utils.kernels.errors import Unsupported

SHARED_BYTES = 48 * 1024
"""What a block can have on every card without asking for more."""

_BANKS = 32
_ROW_BYTES = 400  # A thread may hold its high-rate row in 100 registers.
_CROWDED_ROW_BYTES = 288  # With 256 threads and more than 24 taps, a longer row spills on sm_120.
_MAX_TAPS, _MAX_STRIP = 32, 48  # Filter taps and strips are kept in registers too.


class AxisConstants(NamedTuple):
    """The template arguments of `Axis` in common.cuh."""

    up: int
    down: int
    taps: int
    phase: int

    def inputs(self, outputs: int) -> int:
        return ((outputs - 1) * self.down + self.taps - 1 - self.phase) // self.up + 1

    def __str__(self) -> str:
        return f"Axis<{self.up}, {self.down}, {self.taps}, {self.phase}>"


class Stage(NamedTuple):
    x: AxisConstants
    y: AxisConstants
    separable: bool

    @property
    def stored_taps(self) -> int:
        return self.x.taps * (1 if self.separable else self.y.taps)


class Tiling(NamedTuple):
    threads: int
    lanes: int  # Image planes per block.
    rows: int  # The tile's size, in outputs.
    columns: int
    up_strip: int  # Rows that a thread makes in step 1.
    up_span: int  # Threads from one such strip to the next.
    down_strip: int  # The same for step 3.
    down_span: int
    tile_rows: int  # The shape of shared memory.
    pitch: int

    def halo_waste(self, down: Stage) -> float:
        """Return the ratio of the high-rate samples computed to those that tiles without overlap would need."""
        computed = down.y.inputs(self.rows) * down.x.inputs(self.columns)
        return computed / (self.rows * down.y.down * self.columns * down.x.down)


def plan(up: Stage, down: Stage, channels_last: bool, itemsize: int) -> Tiling:
    """Choose the tile that fits and gives each thread the most outputs. `itemsize` is that of `Real`."""
    lanes, threads = (4, 256) if channels_last else (1, 128)
    room = SHARED_BYTES // itemsize - up.stored_taps - down.stored_taps - 8  # The compiler may align the three arrays.
    least = 3 * threads  # The gradient adds up three sums for each thread in the tile.
    if max(up.x.taps, up.y.taps, down.x.taps, down.y.taps) * itemsize <= 4 * _MAX_TAPS:
        # A tile must start at the same phase as every other, and on a whole word of the record.
        heights = [n for n in range(128, 0, -1) if n * down.y.down % up.y.up == 0]
        heights = [n for n in heights if down.y.inputs(n) * lanes <= threads]
        widths = [n for n in range(32, 0, -1) if n * down.x.down % math.lcm(16, up.x.up) == 0]
        is_crowded = channels_last and up.x.taps + down.x.taps > 24
        widths = [
            n for n in widths if down.x.inputs(n) * itemsize <= (_CROWDED_ROW_BYTES if is_crowded else _ROW_BYTES)
        ]
        for rows, columns in sorted(
            itertools.product(heights, widths), key=lambda t: down.x.inputs(t[1]) / math.prod(t)
        ):
            if up.x.inputs(down.x.inputs(columns)) < 1:  # The tile lies among the zeros between two inputs.
                continue
            options = _arrangements(up, down, threads, lanes, rows, columns, itemsize)
            if fitting := [(cost, tile) for cost, tile in options if least <= tile.tile_rows * tile.pitch <= room]:
                return min(fitting, key=lambda option: (option[0], option[1].pitch))[1]
    raise Unsupported("these filters are too large for the fused CUDA kernel")


def _arrangements(
    up: Stage, down: Stage, threads: int, lanes: int, rows: int, columns: int, itemsize: int
) -> Iterator[tuple[int, Tiling]]:
    """Ways to lay one tile out in shared memory, each with the time that its column steps take."""
    high_rows, high_columns = down.y.inputs(rows), down.x.inputs(columns)
    in_columns = up.x.inputs(high_columns)
    filled, multiple = (high_rows, up.y.up) if up.separable else (up.y.inputs(high_rows), 1)
    lowered = columns if down.separable else math.ceil(high_columns / down.x.down) * down.x.down
    least, longest = max(in_columns, lowered) | 1, _MAX_STRIP * 4 // itemsize

    def strips(height: int, width: int, stride: int, multiple: int, overhead: int) -> tuple[int, int, int]:
        """(cost, length, span). The span is congruent to the distance between strips, so banks follow threads."""
        options = []
        for length in range(multiple, max(longest, multiple) + 1, multiple):
            span = width + (length * stride - width) % _BANKS
            passes = math.ceil(math.ceil(height / length) * span / threads)
            options.append((passes * (length + overhead), length, span))
        return min(options)

    for pitch in range(least * lanes, (least + 8) * lanes, 2 * lanes):
        up_cost, up_strip, up_span = strips(filled, in_columns * lanes, pitch, multiple, up.y.taps // 2)
        down_cost, down_strip, down_span = strips(rows, columns * lanes, down.y.down * pitch, 1, 2)
        reached = math.ceil(filled / up_strip) * up_strip, down.y.inputs(math.ceil(rows / down_strip) * down_strip)
        cost = up_cost * up.y.taps // up.y.up + down_cost * down.stored_taps
        yield cost, Tiling(threads, lanes, rows, columns, up_strip, up_span, down_strip, down_span, max(reached), pitch)
