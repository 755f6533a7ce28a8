"""Convolution on a CPU with a fraction of the products, and with modulation and activation in the same pass.

These functions have no derivatives: `conv2d_gradfix` supplies them.
"""

import functools
import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

from torch_utils import kernels
from torch_utils.kernels import registry
from torch_utils.kernels.cpu import convolution
from torch_utils.kernels.layout import is_channels_last
from torch_utils.kernels.selfcheck import exact_noise
from torch_utils.ops.bias_act import check_clamp
from torch_utils.ops.modulate import NOTHING, Finish, check_scales
from torch_utils.ops.upfirdn2d import upfirdn2d

MIN_PIXELS = 256
"""In a batch. With fewer, a small weight is faster in the direct form."""

_LARGE_WEIGHT = 2**15  # PyTorch takes longer to rearrange a larger one than the kernels take to transform it.

_NO_FINISH = None, None, None, None, None, *NOTHING.curve()
_SPEED = {1: 1, 3: 2.5}  # By the size of the weight, against PyTorch's convolution in float32.


def suits(x: Tensor, weight: Tensor) -> bool:
    """Whether the kernels take these operands, and are the fastest way."""
    if (
        kernels.are_off()
        or not (x.is_cpu and is_channels_last(x) and weight.is_cpu)
        or torch.is_autocast_enabled("cpu")
    ):
        return False
    count, channels, height, width = x.shape
    if weight.shape[1:] not in ((channels, 1, 1), (channels, 3, 3)) or min(height, width) < weight.shape[2]:
        return False
    least_pixels = 1 if weight.numel() > _LARGE_WEIGHT else MIN_PIXELS
    if channels < convolution.MIN_CHANNELS or count * height * width < least_pixels or not len(weight):
        return False
    is_wide = bool(min(channels, len(weight)) >= convolution.WIDE_CHANNELS)
    return kernels.use_native("convolve", x.detach(), None, "cuda", _trial, int(weight.shape[2]), is_wide) and (
        x.dtype != torch.bfloat16 or convolution.bfloat16_rate() < _SPEED[weight.shape[2]]
    )


def lacks_bfloat16() -> bool:
    """Whether the CPU is known to have no instructions for it. Only the kernels can tell."""
    probe = torch.empty(1, 24, 2, 2, device="cpu", memory_format=torch.channels_last)
    return kernels.use_native("convolve", probe, None, "cuda", _trial, 1, False) and convolution.bfloat16_rate() == 0


def convolve(
    x: Tensor,
    weight: Tensor,
    padding: int,
    styles: Tensor | None = None,
    gains: Tensor | None = None,
    finish: Finish = NOTHING,
    phases: Tensor | None = None,
) -> Tensor:
    """`finish(conv2d(x * styles, weight, padding=padding) * gains)`, for styles [N, I] and gains [N, O].

    With `phases` [up, up, 9, 9], the result is `up` times as large, and its pixels at (row, column) modulo `up` are
    made by the taps `weight.flatten(2) @ phases[row, column]`. `convolve_and_double` is the faster way to upsample.
    """
    _check_operands(x, weight, styles, gains, finish)
    size = [length + 2 * padding - weight.shape[2] + 1 for length in x.shape[2:]]
    if phases is None:
        return registry.convolve(x, styles, weight, size, 1, padding, False, gains, *finish[:3], None, *finish.curve())
    up = len(phases)
    y = convolution.empty_result(x, weight, [up * length for length in size])
    for row, column in itertools.product(range(up), repeat=2):
        taps = (weight.flatten(2) @ phases[row, column].to(weight.dtype)).view(weight.shape)
        noise = None if finish.noise is None else finish.noise[..., row::up, column::up]
        y[:, :, row::up, column::up] = convolve(x, taps, padding, styles, gains, finish._replace(noise=noise))
    return y


def convolve_and_double(
    x: Tensor, weight: Tensor, f: Tensor, flip_weight: bool, styles: Tensor, gains: Tensor, finish: Finish
) -> Tensor:
    """`finish(conv2d_resample(x * styles, weight, f, up=2, padding=1) * gains)`, for a 3x3 weight and a 4x4 filter."""
    _check_operands(x, weight, styles, gains, finish)
    if weight.shape[2:] != (3, 3) or f.shape != (4, 4):
        raise ValueError(f"this needs a 3x3 weight and a 4x4 filter, not {list(weight.shape)} and {list(f.shape)}")
    return registry.convolve_and_double(x, styles, weight, f, flip_weight, gains, *finish[:3], None, *finish.curve())


def _check_operands(x: Tensor, weight: Tensor, styles: Tensor | None, gains: Tensor | None, finish: Finish) -> None:
    check_scales(x.shape[:2], styles)
    check_scales((x.shape[0], weight.shape[0]), gains)
    check_clamp(finish.clamp)


def _output(x: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
    """`conv2d` with a 3x3 weight."""
    size = [(length + 2 * padding - 3) // stride + 1 for length in x.shape[2:]]
    return registry.convolve(x, None, weight, size, stride, padding, False, *_NO_FINISH)


def _input_gradient(weight: Tensor, dy: Tensor, size: Sequence[int], stride: int, padding: int) -> Tensor:
    """The gradient of `_output` for an input of this height and width."""
    geometry = (1, 2 - padding, True) if stride == 1 else (convolution.TRANSPOSED, padding, False)
    return registry.convolve(dy, None, weight.transpose(0, 1), size, *geometry, *_NO_FINISH)


def _kernel_energy(weight: Tensor) -> Tensor:
    """The sum of each kernel's squares. When one image is drawn, PyTorch's two passes take longer than convolving."""
    if weight.is_cpu and not kernels.are_off() and weight.numel() > _LARGE_WEIGHT and weight.shape[2:] == (3, 3):
        is_plain = weight.dtype == torch.float32 and not kernels.is_differentiated(weight)
        if is_plain and kernels.use_native("convolve", weight.detach(), None, "cuda", _energy_trial):
            return registry.kernel_energy(weight)
    return (weight * weight).sum((2, 3))


def _energy_trial(x: Tensor, native: bool) -> Tensor:
    weight = x[:, :, :3, :3]
    return registry.kernel_energy(weight) if native else weight.square().sum((2, 3))


def _trial(x: Tensor, native: bool, taps: int, is_wide: bool = False) -> Tensor:
    """Runs the schemes that a weight of this size may get. A wide layer has its own, and those of a narrow one."""
    if not is_wide:
        return _run_schemes(x, native, taps, 19)
    x, wide = x[:1, :, :12, :12], 131 if taps == 1 else 67  # The check's memory would stay with the process.
    narrow = _run_schemes(x, native, taps, 19)
    return torch.cat([narrow, _run_schemes(torch.cat([x] * 8, dim=1)[:, :wide], native, taps, wide)])


def _run_schemes(x: Tensor, native: bool, taps: int, most_outputs: int) -> Tensor:
    noise = functools.partial(exact_noise, device=x.device, seed=3)
    count, channels, height, width = x.shape
    results = []
    for outputs in (3, most_outputs):
        weight, styles, gains = (
            noise((outputs, channels, taps, taps)),
            noise((count, channels)),
            noise((count, outputs)),
        )
        finish = Finish(noise((height, width)), None, noise((outputs,)), "lrelu", 2, 256)
        if native:
            results.append(convolve(x, weight, taps // 2, styles, gains, finish))
        else:
            y = F.conv2d(x * styles[:, :, None, None], weight, padding=taps // 2)
            results.append(finish.apply(y * gains[:, :, None, None], "ref"))
    if taps == 1:
        return torch.cat([result.flatten() for result in results])
    f, finish = noise((4, 1)) * noise((1, 4)).sign(), finish._replace(noise=None)
    if native:
        results.append(convolve_and_double(x, weight, f, False, styles, gains, finish))
    else:
        y = F.conv_transpose2d(x * styles[:, :, None, None], weight.transpose(0, 1), stride=2)
        results.append(finish.apply(upfirdn2d(y, f, padding=1, gain=4, impl="ref") * gains[:, :, None, None], "ref"))
    for stride, padding in ((1, 2), (2, 0)):
        size = [(length + 2 * padding - 3) // stride + 1 for length in (height, width)]
        dy, geometry = noise((count, outputs, *size)).to(x.dtype) / 8, (stride, padding)
        if native:
            results += [_output(x, weight, *geometry), _input_gradient(weight, dy, (height, width), *geometry)]
            results.append(registry.weight_gradient(x, dy, *geometry))
        else:
            results += [F.conv2d(x, weight, None, *geometry), conv2d_input(x.shape, weight, dy, *geometry)]
            results.append(conv2d_weight(x, weight.shape, dy, *geometry))
    return torch.cat([result.flatten() for result in results])
