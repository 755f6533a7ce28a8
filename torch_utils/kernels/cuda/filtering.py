"""Launches the resampling kernels."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from torch_utils.kernels.cuda import tiling
from torch_utils.kernels.cuda.launcher import Launch, check_lengths
from torch_utils.kernels.cuda.operands import PACKET_BYTES, arranged, divide_up
from torch_utils.kernels.cuda.tiling import AxisConstants, Stage, Tiling
from torch_utils.kernels.cuda.variant import Variant
from torch_utils.kernels.layout import empty_images, is_channels_last, least_style, packed, packet_channels, real
from torch_utils.kernels.plans import Blank, per_shape
from torch_utils.kernels.resampling import Axis, Resampling

_THREADS = 128
_MAX_TILED_TAPS, _MAX_TILED_FACTOR = 25, 4


def upfirdn2d(x: Tensor, f: Tensor | None, plan: Resampling) -> Tensor:
    taps = packed(f, real(x.dtype))
    if f is None or f.ndim == 2:
        return _resample(x, taps, plan, x.dtype)
    # Two passes, with nothing rounded between them.
    across, down = plan.passes()
    return _resample(_resample(x, taps, across, real(x.dtype)), taps, down, x.dtype)


def _constants_of(axis: Axis, shift: int = 0) -> AxisConstants:
    return AxisConstants(axis.up, axis.down, axis.taps, (axis.before + shift) % axis.up)


def _dense(x: Tensor) -> Blank:
    return Blank.of(empty_images(x, (x.shape[2], x.shape[3])))


def _resampler(
    x: AxisConstants, y: AxisConstants, source: torch.dtype, target: torch.dtype, channels: int
) -> tuple[Variant, int, int, int]:
    """Return the variant, and the rows, columns and channels that a thread computes. See `packet_channels`."""
    if x.taps * y.taps > _MAX_TILED_TAPS or max(x.up, x.down, y.up, y.down) > _MAX_TILED_FACTOR:
        return Variant.of("upfirdn2d_general", real(source), _THREADS, In=source, Out=target), 1, 1, 1
    count = max(min(channels, PACKET_BYTES // max(source.itemsize, target.itemsize)), 1)
    # A planar tile is 4 bytes wide where it can be, so that a warp covers one cache line. Others hold about 32 sums.
    rows, columns = (8, max(4 // source.itemsize, 1)) if channels == 0 else (4, 2) if count < 8 else (2, 2)
    rows, columns = (
        math.lcm(size, axis.up // math.gcd(axis.up, axis.down)) for size, axis in ((rows, y), (columns, x))
    )
    shape = {"count": count, "planar": channels == 0, "rows": rows, "columns": columns}
    axes = {"axis_x": str(x), "axis_y": str(y)}
    return Variant.of("upfirdn2d", real(source), _THREADS, In=source, Out=target, **shape, **axes), rows, columns, count


def _resample(x: Tensor, taps: Tensor | None, plan: Resampling, dtype: torch.dtype) -> Tensor:
    """Resample in one pass, with a 2-D filter."""
    launch, source, target = _plan_resampling(x, plan, dtype)
    y = target.empty(x)
    launch(arranged(x, source), taps, y)
    return y


@per_shape
def _plan_resampling(x: Tensor, plan: Resampling, dtype: torch.dtype) -> tuple[Launch, Blank, Blank]:
    y = empty_images(x, plan.output_size(x.shape), dtype)
    variant, rows, columns, count = _resampler(
        _constants_of(plan.x), _constants_of(plan.y), x.dtype, dtype, packet_channels(x)
    )
    images, depth = (len(x), x.shape[1] // count) if is_channels_last(x) else (len(x) * x.shape[1], 1)
    # A thread steps over all channels of its tile's inputs, of which a row has fewer than 64.
    check_lengths(variant, *_upsampled(x, plan), depth * min(max(x.shape[3], y.shape[3]), 64))
    tiles = images * depth * divide_up(y.shape[2], rows) * divide_up(y.shape[3], columns)
    launch = Launch(
        variant,
        x.device,
        divide_up(tiles, _THREADS),
        images=images,
        depth=depth,
        **_sizes(x, y),
        pad_top=plan.y.before,
        pad_left=plan.x.before,
        correlate=plan.correlate,
        gain=plan.gain,
        up_y=plan.y.up,
        down_y=plan.y.down,
        taps_y=plan.y.taps,
        up_x=plan.x.up,
        down_x=plan.x.down,
        taps_x=plan.x.taps,
    )
    return launch, _dense(x), Blank.of(y)


def _upsampled(x: Tensor, plan: Resampling) -> tuple[int, int]:
    return x.shape[2] * plan.y.up, x.shape[3] * plan.x.up


def _sizes(x: Tensor, y: Tensor) -> dict[str, int]:
    return {"in_height": x.shape[2], "in_width": x.shape[3], "out_height": y.shape[2], "out_width": y.shape[3]}


def empty_record(x: Tensor, size: tuple[int, int]) -> Tensor:
    """Allocate the activation's record, which has two bits for each sample of `x` at this height and width."""
    return x.new_empty((x.shape[0] * x.shape[1], (size[1] + 15) // 16, size[0]), dtype=torch.int32)


@functools.cache
def fused_variant(up: Stage, down: Stage, dtype: torch.dtype, channels_last: bool, mode: str) -> tuple[Variant, Tiling]:
    tiles = tiling.plan(up, down, channels_last, real(dtype).itemsize)
    axes = {"up_x": str(up.x), "up_y": str(up.y), "down_x": str(down.x), "down_y": str(down.y)}
    constants: dict[str, Any] = {
        **tiles._asdict(),
        **axes,
        "up_separable": up.separable,
        "down_separable": down.separable,
    }
    return Variant.of("filtered_lrelu", real(dtype), T=dtype, mode=mode, **constants), tiles


def filtered_lrelu(
    x: Tensor,
    factors: tuple[Tensor | None, Tensor | None, Tensor | None],
    filters: tuple[Tensor | None, Tensor | None],
    plans: tuple[Resampling, Resampling],
    slope: float,
    clamp: float,
    record: Tensor | None,
    replay: bool,
) -> Tensor:
    """Upsample, activate, downsample. The activation's choices go into `record` or, with `replay`, come from it.

    `factors` are the gains, the bias and the styles.
    """
    mode = "kForget" if record is None else "kReplay" if replay else "kRecord"
    launch, source, target, _ = _plan_chain(x, mode, _are_separable(filters), plans, slope, clamp)
    y = target.empty(x)
    launch(arranged(x, source), None, *[packed(tensor, launch.real) for tensor in factors + filters], record, y, None)
    return y


def filtered_lrelu_gradient(
    dy: Tensor,
    y: Tensor,
    factors: tuple[Tensor | None, Tensor | None, Tensor | None],
    filters: tuple[Tensor | None, Tensor | None],
    plans: tuple[Resampling, Resampling],
    slope: float,
    clamp: float,
    record: Tensor,
) -> tuple[Tensor, Tensor]:
    """dx, and the gradients [3, N, C] for the `factors`. `filters` and `plans` are those of the adjoint chain."""
    launch, source, target, blank_sums = _plan_chain(y, "kGradient", _are_separable(filters), plans, slope, clamp)
    dx, sums = target.empty(y), blank_sums.empty(y)
    small = [packed(tensor, launch.real) for tensor in factors + filters]
    launch(arranged(dy, source), arranged(y, source), *small, record, dx, sums)
    return dx, sums.sum(0)


def _are_separable(filters: tuple[Tensor | None, Tensor | None]) -> tuple[bool, bool]:
    first, second = filters
    return first is None or first.ndim == 1, second is None or second.ndim == 1


@per_shape
def _plan_chain(
    x: Tensor, mode: str, separable: tuple[bool, bool], plans: tuple[Resampling, Resampling], slope: float, clamp: float
) -> tuple[Launch, Blank, Blank, Blank]:
    """Return the launch, and the layouts of its input, its output and its partial sums."""
    first, second = plans
    up = Stage(_constants_of(first.x, second.x.before), _constants_of(first.y, second.y.before), separable[0])
    down = Stage(_constants_of(second.x), _constants_of(second.y), separable[1])
    variant, tiles = fused_variant(up, down, x.dtype, is_channels_last(x), mode)

    check_lengths(variant, *_upsampled(x, first))
    high_height, high_width = first.output_size(x.shape)
    y = empty_images(x, second.output_size((high_height, high_width)))
    planes, places = len(x) * x.shape[1], divide_up(y.shape[2], tiles.rows) * divide_up(y.shape[3], tiles.columns)
    launch = Launch(
        variant,
        x.device,
        divide_up(planes, tiles.lanes) * places,
        plane_count=planes,
        channels=x.shape[1],
        **_sizes(x, y),
        high_height=high_height,
        high_width=high_width,
        up_pad_top=first.y.before,
        up_pad_left=first.x.before,
        down_pad_top=second.y.before,
        down_pad_left=second.x.before,
        correlate=first.correlate,
        up_gain=first.gain,
        down_gain=second.gain,
        slope=slope,
        clamp=clamp,
        least_style=least_style(x.dtype),
    )
    return launch, _dense(x), Blank.of(y), Blank.of(x.new_empty((places, 3, *x.shape[:2]), dtype=variant.real))
