"""StyleGAN3's alias-free nonlinearity: a leaky ReLU applied at a raised sampling rate."""

import functools
import math

import torch
from torch import Tensor

from torch_utils import kernels
from torch_utils.kernels.resampling import Padding, sides
from torch_utils.kernels.selfcheck import exact_noise
from torch_utils.ops import _stages, bias_act, upfirdn2d

Filters = _stages.Filters
Plans = _stages.Plans


def filtered_lrelu(
    x: Tensor,
    fu: Tensor | None = None,
    fd: Tensor | None = None,
    b: Tensor | None = None,
    up: int = 1,
    down: int = 1,
    padding: Padding = 0,
    gain: float = math.sqrt(2),
    slope: float = 0.2,
    clamp: float | None = None,
    flip_filter: bool = False,
    impl: str = "cuda",
) -> Tensor:
    """Add `b`, upsample and pad with `fu`, apply `clip(gain * lrelu(.), -clamp, clamp)`, downsample with `fd`.

    Filters and padding follow `upfirdn2d`. No padding is implied. The native kernel never stores the upsampled image,
    and keeps two bits per sample of it for the backward pass.
    """
    upfirdn2d.check_images(x, fu, fd)
    bias_act.check_arguments(x, b, 1, clamp)
    if gain <= 0 or slope < 0:
        raise ValueError(f"gain must be positive and slope at least 0, not {gain} and {slope}")
    if fu is None and fd is None and up == down == 1 and not any(sides(padding)):
        return bias_act.bias_act(x, b, act="lrelu", alpha=slope, gain=gain, clamp=clamp, impl=impl)

    filters = fu, fd
    plans = _stages.plan(filters, up, down, padding, gain, flip_filter)
    typical = _stages.typical(filters, plans, clamp)
    if typical and kernels.use_native("filtered_lrelu", x, b, impl, _trial, *typical):
        return _stages.in_one_pass(x, b, filters, plans, float(slope), math.inf if clamp is None else float(clamp))
    return _stages.in_steps(x, b, filters, plans, slope, clamp, impl)


def _trial(x: Tensor, native: bool, ranks: tuple[int, int], plans: Plans) -> Tensor:
    b = exact_noise((x.shape[1],), x.device, seed=3)
    run = _stages.in_one_pass if native else functools.partial(_stages.in_steps, impl="ref")
    return torch.cat(
        [run(x, b, filters, plans, 0.25, 0.7) for filters in _stages.trial_filters(ranks, plans, x.device)]
    )
