"""Scaling each sample's channels, with the noise, bias and activation that may follow in the same pass."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_utils import kernels
from torch_utils.kernels import registry
from torch_utils.kernels.layout import memory_format, real
from torch_utils.kernels.selfcheck import exact_noise
from torch_utils.ops.bias_act import Slopes, bias_act, check_arguments, left_slope

Curve = tuple[float, float, float]
"""Slope, gain and clamp."""

_IDENTITY = (1.0, 1.0, math.inf)


class Finish(NamedTuple):
    """`bias_act(x + strength * noise, bias, ...)`. Kernels fuse noise of shape [H, W], [1, 1, H, W] or [N, 1, H, W]."""

    noise: Tensor | None = None
    strength: Tensor | None = None
    bias: Tensor | None = None
    act: str = "linear"
    gain: float = 1
    clamp: float | None = None

    def apply(self, x: Tensor, impl: str = "cuda") -> Tensor:
        if self.noise is not None:
            noise = self.noise if self.strength is None else self.strength * self.noise.to(real(x.dtype))
            x = x + noise.to(x.dtype)
        return bias_act(x, self.bias, act=self.act, gain=self.gain, clamp=self.clamp, impl=impl)

    def __call__(self, x: Tensor, impl: str = "cuda") -> Tensor:
        """The same as `apply`. Up to PyTorch 2.10 at least, `torch.compile` cannot trace a call of a tuple."""
        return self.apply(x, impl)

    def curve(self) -> Curve:
        return left_slope(self.act), float(self.gain), math.inf if self.clamp is None else float(self.clamp)

    def can_fuse(self, count: int, height: int, width: int) -> bool:
        shapes = (height, width), (1, 1, height, width), (count, 1, height, width)
        is_scalar = self.strength is None or self.strength.numel() == 1
        return left_slope(self.act) >= 0 and is_scalar and (self.noise is None or self.noise.shape in shapes)


NOTHING = Finish()


def modulate(x: Tensor, scale: Tensor, finish: Finish = NOTHING, impl: str = "cuda") -> Tensor:
    """`finish(x * scale)`, for images [N, C, H, W] and `scale` [N, C]."""
    if x.ndim != 4 or scale.shape != x.shape[:2]:
        raise ValueError(f"a scale of shape {list(scale.shape)} does not fit images of shape {list(x.shape)}")
    check_arguments(x, finish.bias, 1, finish.clamp)
    if any(tensor is not None and tensor.device != x.device for tensor in (scale, *finish[:2])):
        raise ValueError(f"the scale and the noise must be on {x.device}, like the input; move them with .to()")
    count, _, height, width = x.shape
    if not kernels.are_off() and finish.can_fuse(count, height, width):
        learning = next((t for t in (scale, *finish[:3]) if t is not None and t.requires_grad), None)
        if kernels.use_native("modulate", x, learning, impl, _trial, math.gcd(height * width, 8)):
            return _native(x, scale, finish)
    return finish.apply(x * scale.to(x.dtype)[:, :, None, None], impl)


def check_scales(planes: Sequence[int], *scales: Tensor | None) -> None:
    """Refuse scales that do not have the shape `planes`, which is [N, C]."""
    for scale in scales:
        if scale is not None and scale.shape != planes:
            raise ValueError(f"a scale of shape {list(scale.shape)} does not fit images with [N, C] = {list(planes)}")


def _native(x: Tensor, scale: Tensor, finish: Finish = NOTHING) -> Tensor:
    if kernels.is_differentiated(x, scale, *finish[:3]):
        return _Modulate.apply(x, scale, *finish[:3], finish.curve())
    return registry.modulate(x, scale, *finish[:3], None, *finish.curve())


def _trial(x: Tensor, native: bool, width: int) -> Tensor:
    """The operands come from `x`, so that its gradient holds all the sums. Sixty-fourths keep them off the kink."""
    x = x[:, :, :5, :width]
    scale, strength, bias = x[:, :, 0, 0], x[0, 0, 1, 0], x[0, :, 2, 0] + 1 / 128
    finish = Finish(exact_noise((len(x), 1, 5, width), x.device, seed=3), strength, bias, "relu", 2, 2.7)
    return _native(x, scale, finish) if native else modulate(x, scale, finish, "ref")


class _Modulate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        scale: Tensor,
        noise: Tensor | None,
        strength: Tensor | None,
        b: Tensor | None,
        curve: Curve,
    ) -> Tensor:
        y = registry.modulate(x, scale, noise, strength, b, None, *curve)
        ctx.save_for_backward(None if curve == _IDENTITY else y, x, scale, noise, strength)
        ctx.curve = curve
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        y, x, scale, noise, strength = ctx.saved_tensors
        _, _, for_noise, for_strength, for_bias, _ = ctx.needs_input_grad
        dnoise = None
        if not (torch.is_grad_enabled() or for_noise):
            dx, sums = registry.modulate_gradient(dy, y, x, scale, noise, *ctx.curve)
            dscale, dstrength, db = sums.unbind(1)
        else:  # The same in two steps, which can be differentiated again.
            d = dy if y is None else Slopes.apply(dy, y if ctx.curve[0] != 1 else y.detach(), ctx.curve)
            dx, dscale, dstrength, db = _ScaleAndSum.apply(d, x, scale, None if for_noise else noise)
            if for_noise:
                across = d.sum(1, keepdim=True, dtype=real(d.dtype))
                dnoise = (across if strength is None else across * strength).sum_to_size(noise.shape)
                dstrength = across * noise
        dstrength = dstrength.sum().reshape(strength.shape) if for_strength else None
        return dx, dscale, dnoise, dstrength, db.sum(0) if for_bias else None, None


class _ScaleAndSum(torch.autograd.Function):
    """`d * scale`, and each plane's sums of `d * x`, `d * noise` and `d`, in one pass and in the layout of `x`."""

    @staticmethod
    def forward(ctx: Any, d: Tensor, x: Tensor, scale: Tensor, noise: Tensor | None) -> tuple[Tensor, ...]:
        scaled, sums = registry.modulate_gradient(d, None, x, scale, noise, *_IDENTITY)
        ctx.save_for_backward(d, x, scale, noise)
        ctx.set_materialize_grads(False)
        return scaled, *sums.unbind(1)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        d, x, scale, noise = ctx.saved_tensors
        of_scaled, of_products, of_noise_products, of_sums = grads
        d = d.contiguous(memory_format=memory_format(x))  # Only that layout has been through the self-check.
        terms, dx, dscale = [], None, None
        if of_scaled is not None:
            term, dscale, _, _ = _ScaleAndSum.apply(of_scaled, d, scale, None)
            terms.append(term)
        if of_products is not None:
            terms.append(_native(x, of_products))
            dx = _native(d, of_products)
        if of_noise_products is not None and noise is not None:
            terms.append((of_noise_products[:, :, None, None] * noise).to(d.dtype))
        if of_sums is not None:
            terms.append(of_sums[:, :, None, None].to(d.dtype).expand_as(d))
        return sum(terms[1:], terms[0]) if terms else None, dx, dscale, None
