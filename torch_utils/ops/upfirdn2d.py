"""Upsampling, FIR filtering and downsampling of NCHW images.

Pairs are `[x, y]`. Padding is counted after upsampling. A 1-D filter acts along both axes, a 2-D one is used as it is,
and `None` is the identity. Filters are constants: they receive no gradient.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_utils import kernels
from torch_utils.kernels import registry
from torch_utils.kernels.layout import memory_format
from torch_utils.kernels.plans import remembered
from torch_utils.kernels.resampling import (
    UNTOUCHED,
    Axis,
    Factor,
    Padding,
    Resampling,
    factors,
    filter_size,
    frozen,
    sides,
)
from torch_utils.kernels.selfcheck import exact_noise

_SEPARABLE_FROM_TAPS = 8


def setup_filter(
    f: Any,
    device: torch.device | str = "cpu",
    normalize: bool = True,
    flip_filter: bool = False,
    gain: float = 1,
    separable: bool | None = None,
) -> Tensor:
    """A float32 filter from a list, array, tensor, number or `None`.

    A 1-D input stays 1-D if it is `separable` (by default, from 8 taps on) and otherwise becomes its outer product.
    """
    taps = torch.atleast_1d(torch.as_tensor(1 if f is None else f, dtype=torch.float32, device="cpu"))
    length, _ = filter_size(taps)
    if taps.ndim == 2 and separable:
        raise ValueError("a separable filter must be 1-D")
    if taps.ndim == 1 and not (length >= _SEPARABLE_FROM_TAPS if separable is None else separable):
        taps = taps.outer(taps)
    if normalize:
        taps = taps / taps.sum()
    if flip_filter:
        taps = _reversed(taps)
    return (taps * gain ** (taps.ndim / 2)).to(device)


def upfirdn2d(
    x: Tensor,
    f: Tensor | None,
    up: Factor = 1,
    down: Factor = 1,
    padding: Padding = 0,
    flip_filter: bool = False,
    gain: float = 1,
    impl: str = "cuda",
) -> Tensor:
    """Insert `up - 1` zeros after each pixel, pad with zeros, convolve with `gain * f`, keep every `down`-th pixel.

    With `flip_filter` the filter is correlated instead.
    """
    check_images(x, f)
    return resample(x, f, Resampling.plan(f, up, down, padding, flip_filter, gain), impl)


def filter2d(
    x: Tensor, f: Tensor | None, padding: Padding = 0, flip_filter: bool = False, gain: float = 1, impl: str = "cuda"
) -> Tensor:
    """Filter and keep the size, plus any `padding`."""
    return upfirdn2d(x, f, 1, 1, centred_padding(f, padding, down=1), flip_filter, gain, impl)


def upsample2d(
    x: Tensor,
    f: Tensor | None,
    up: Factor = 2,
    padding: Padding = 0,
    flip_filter: bool = False,
    gain: float = 1,
    impl: str = "cuda",
) -> Tensor:
    """Enlarge by `up` and keep the brightness."""
    up_x, up_y = factors(up)
    return upfirdn2d(x, f, up, 1, centred_padding(f, padding, up=up), flip_filter, gain * up_x * up_y, impl)


def downsample2d(
    x: Tensor,
    f: Tensor | None,
    down: Factor = 2,
    padding: Padding = 0,
    flip_filter: bool = False,
    gain: float = 1,
    impl: str = "cuda",
) -> Tensor:
    """Shrink by `down`."""
    return upfirdn2d(x, f, 1, down, centred_padding(f, padding, down=down), flip_filter, gain, impl)


def centred_padding(f: Tensor | None, padding: Padding, *, up: Factor = 1, down: Factor = 1) -> list[int]:
    """`padding`, plus what keeps the image centred when `f` serves to upsample or else to downsample."""
    return list(_centred(filter_size(f), frozen(padding), up, down))


@remembered
def _centred(size: tuple[int, int], padding: Padding, up: Factor, down: Factor) -> tuple[int, ...]:
    extra = []
    for taps, enlarge, shrink in zip(size, factors(up), factors(down), strict=True):
        extra += [(taps + enlarge - shrink) // 2, (taps - enlarge * shrink) // 2]
    return tuple(given + added for given, added in zip(sides(padding), extra, strict=True))


def check_images(x: Tensor, *filters: Tensor | None) -> None:
    """Refuse what is not a batch of images with filters on the same device."""
    if x.ndim != 4:
        raise ValueError(f"expected images of shape [N, C, H, W], got {list(x.shape)}")
    for f in filters:
        if f is not None and f.device != x.device:
            raise ValueError(f"the filter is on {f.device} and the images on {x.device}; move it with .to()")


def resample(x: Tensor, f: Tensor | None, plan: Resampling, impl: str) -> Tensor:
    """`upfirdn2d` with its arguments already parsed."""
    rank = filter_rank(f)
    if (typical := plan.typical(rank)) and kernels.use_native("upfirdn2d", x, None, impl, _trial, rank, typical):
        return _native(x, f, plan)
    return portable(x, f, plan)


def filter_rank(f: Tensor | None) -> int:
    return 0 if f is None else f.ndim


def trial_filter(rank: int, plan: Resampling, device: torch.device) -> Tensor | None:
    """A filter for the self-check, of this rank and the plan's size."""
    return exact_noise((plan.y.taps, plan.x.taps)[-rank:], device, seed=4 + plan.x.up) if rank else None


def _trial(x: Tensor, native: bool, rank: int, plan: Resampling) -> Tensor:
    filters = [f := trial_filter(rank, plan, x.device)]
    if f is not None and rank == 2:  # A CPU has other kernels for a filter that is an outer product.
        filters.append(f[:, :1] * f[:1].sign())
    return torch.cat([(_native if native else portable)(x, f, plan) for f in filters])


def portable(x: Tensor, f: Tensor | None, plan: Resampling) -> Tensor:
    """`upfirdn2d` in plain PyTorch. The native kernels are checked against this."""
    size = plan.output_size(x.shape)
    if x.numel() == 0:
        return x.sum((2, 3), keepdim=True).repeat(1, 1, *size)
    taps = x.new_ones(1, 1) if f is None else f.detach().to(torch.promote_types(f.dtype, x.dtype))
    if plan.correlate:
        taps = _reversed(taps)
    if taps.ndim == 2:
        return _convolve(x, taps * plan.gain, plan.x, plan.y)
    x = _convolve(x, taps[None, :], plan.x, UNTOUCHED)
    return _convolve(x, taps[:, None] * plan.gain, UNTOUCHED, plan.y)


def _convolve(images: Tensor, taps: Tensor, x: Axis, y: Axis) -> Tensor:
    """One depthwise convolution. Strides do the resampling, so no inserted zero is ever multiplied."""
    channels = int(images.shape[1])  # Plain numbers: PyTorch's older ONNX exporter must know the weight's shape.
    weight = taps.to(images.dtype).reshape(1, 1, int(y.taps), int(x.taps)).repeat(channels, 1, 1, 1)
    if x.up == y.up == 1:
        padded = _pad(images, x.before, x.after, y.before, y.after)
        return F.conv2d(padded, weight.flip(2, 3), stride=(y.down, x.down), groups=channels)
    # A transposed convolution acts as if padded by taps - 1, and leaves out the zeros that follow the last pixel.
    full = F.conv_transpose2d(images, weight, stride=(y.up, x.up), groups=channels)
    full = _pad(full, x.before - x.taps + 1, x.after - x.taps + x.up, y.before - y.taps + 1, y.after - y.taps + y.up)
    return full[:, :, :: y.down, :: x.down]


def _pad(images: Tensor, *amounts: int) -> Tensor:
    """Pad before cropping: one side may crop away more than the image, if the other side adds enough."""
    for part in ([max(amount, 0) for amount in amounts], [min(amount, 0) for amount in amounts]):
        if any(part):
            images = F.pad(images, part)
    return images


def _reversed(taps: Tensor) -> Tensor:
    return taps.flip(list(range(taps.ndim)))


def _native(x: Tensor, f: Tensor | None, plan: Resampling, layout: torch.memory_format | None = None) -> Tensor:
    """`layout` is that of `x`. In a backward pass, `torch.compile` may not let us ask."""
    if kernels.is_differentiated(x):
        return _Resample.apply(x, f, plan, layout or memory_format(x))
    return registry.upfirdn2d(x, f, *plan.flatten())


class _Resample(torch.autograd.Function):
    """A linear map whose gradient is its adjoint, so derivatives of every order follow."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, f: Tensor | None, plan: Resampling, layout: torch.memory_format) -> Tensor:
        ctx.save_for_backward(f)
        ctx.plan, ctx.size, ctx.layout = plan, x.shape, layout
        return registry.upfirdn2d(x, f, *plan.flatten())

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        dy = registry.arrange_gradient(dy, ctx.layout)
        return _native(dy, ctx.saved_tensors[0], ctx.plan.adjoint(ctx.size), ctx.layout), None, None, None
