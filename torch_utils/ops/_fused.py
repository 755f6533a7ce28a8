"""All that happens between two modulated convolutions, in one pass that keeps only its result for the backward pass.

Both functions compute `styles * y` with `y = f(x * gains + offset)`. Here x is a convolution's output, the gains
demodulate it, and the styles are the next layer's. The next convolution keeps that result anyway, so nothing else of
an image's size needs to be kept. The gradient of the gains seems to need x, but it can be found without.

f is made of filters, a leaky ReLU and a clamp. Near any input it is therefore `f(z) = L z + k` with a linear map L,
where the constant k is what the clamped samples contribute. With `dz = L^T dy`, and sums taken over one image plane,

    sum(dz * z) = sum(dy * (y - k)), and so
    dgains = sum(dz * x) = (sum(dy * (y - k)) - sum(dz * offset)) / gains.

Likewise `dstyles = sum(dresult * result) / styles`. So gains must not be zero, which demodulation ensures, and the
kernels replace a style that is nearly zero with `least_style`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_utils import _optimisations, kernels
from torch_utils.kernels import registry
from torch_utils.kernels.layout import least_style, memory_format, real
from torch_utils.kernels.resampling import Padding
from torch_utils.kernels.selfcheck import exact_noise
from torch_utils.ops import _stages
from torch_utils.ops.bias_act import Slopes, check_arguments
from torch_utils.ops.filtered_lrelu import filtered_lrelu
from torch_utils.ops.modulate import Curve, Finish, check_scales, modulate


def is_wanted() -> bool:
    """Not in a traced graph, which gets the plain operators."""
    return _optimisations.fusion and not (kernels.are_off() or torch.compiler.is_compiling())


def finish_layer(x: Tensor, gains: Tensor, finish: Finish, styles: Tensor | None) -> Tensor:
    """`styles * finish(x * gains)`, for gains and styles [N, C]. It follows a convolution of StyleGAN2."""
    _check_operands(x, gains, finish.bias, finish.clamp, styles)
    count, _, height, width = x.shape
    if is_wanted() and finish.can_fuse(count, height, width) and not kernels.is_differentiated(finish.noise):
        operands = x, gains, finish.bias, finish.strength, styles
        learning = next((tensor for tensor in operands if tensor is not None and tensor.requires_grad), None)
        if kernels.use_native("modulate", x, learning, "cuda", _finish_trial, math.gcd(height * width, 8)):
            if kernels.is_differentiated(*operands):
                return _Finished.apply(*operands, finish.noise, finish.curve())[0]
            return registry.modulate(x, gains, *finish[:3], styles, *finish.curve())
    y = modulate(x, gains, finish)
    return y if styles is None else modulate(y, styles)


def filter_layer(
    x: Tensor,
    gains: Tensor,
    b: Tensor,
    filters: _stages.Filters,
    up: int,
    down: int,
    padding: Padding,
    gain: float,
    clamp: float | None,
    styles: Tensor,
) -> Tensor:
    """`styles * filtered_lrelu(x * gains, ...)`, for gains and styles [N, C]. It follows a convolution of StyleGAN3."""
    _check_operands(x, gains, b, clamp, styles)
    plans = _stages.plan(filters, up, down, padding, gain, False)
    learning = next((tensor for tensor in (gains, b, styles) if tensor.requires_grad), None)
    typical = _stages.typical(filters, plans, clamp)
    if typical and is_wanted() and kernels.use_native("filtered_lrelu", x, learning, "cuda", _filter_trial, *typical):
        return _filtered(x, gains, b, styles, filters, plans, 0.2, math.inf if clamp is None else float(clamp))
    return modulate(filtered_lrelu(modulate(x, gains), *filters, b, up, down, padding, gain, clamp=clamp), styles)


def true_norms(result: Tensor, styles: Tensor) -> Tensor:
    """The norm [N, C] of each plane of y, from the `result` that has these `styles` on it."""
    norms = torch.linalg.vector_norm(result, dim=(2, 3), dtype=real(result.dtype))
    return norms / styles.abs().clamp(min=least_style(result.dtype))


def _check_operands(x: Tensor, gains: Tensor, b: Tensor | None, clamp: float | None, styles: Tensor | None) -> None:
    """A kernel would read past the end of an operand that is too small."""
    check_arguments(x, b, 1, clamp)
    check_scales(x.shape[:2], gains, styles)


def _filtered(x: Tensor, gains: Tensor, b: Tensor, styles: Tensor, *chain: Any) -> Tensor:
    """`chain` is the filters, the plans, the slope and the clamp."""
    if kernels.is_differentiated(x, gains, b, styles):
        return _Filtered.apply(x, gains, b, styles, *chain)[0]
    filters, plans, *curve = chain
    return registry.filtered_lrelu(x, gains, b, styles, *filters, *registry.flatten_plans(plans), *curve, None, False)[
        0
    ]


class _Finished(torch.autograd.Function):
    """The second output has no values. It stands for y in the graph, which second derivatives need."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gains: Tensor,
        b: Tensor | None,
        strength: Tensor | None,
        styles: Tensor | None,
        noise: Tensor | None,
        curve: Curve,
    ) -> tuple[Tensor, Tensor]:
        result = registry.modulate(x, gains, noise, strength, b, styles, *curve)
        stand_in = _stand_in(ctx, result)
        ctx.save_for_backward(result, stand_in, gains, b, strength, styles, noise)
        ctx.curve = curve
        return result, stand_in

    @staticmethod
    def backward(ctx: Any, dresult: Tensor | None, dy: Tensor | None) -> tuple[Tensor | None, ...]:
        result, stand_in, gains, b, strength, styles, noise = ctx.saved_tensors
        slope, gain, clamp = ctx.curve
        # A clamped value may have been rounded down twice: with the styles on it, and when they are taken off again.
        limit = clamp * (1 - torch.finfo(result.dtype).eps)
        if dresult is not None and dy is None and not torch.is_grad_enabled():
            dx, sums = registry.modulate_gradient_from_output(
                dresult, result, gains, noise, strength, b, styles, slope, gain, limit
            )
            dgains, dstrength, db, dstyles = sums.unbind(1)
        else:
            y, dy, dstyles = _undo_styles(result, stand_in, styles, dresult, dy)
            dz = Slopes.apply(dy, y if slope != 1 else y.detach(), (slope, gain, limit))
            db, dstrength = _plane_sums(dz), _plane_sums(dz * (0 if noise is None else noise))
            offsets = dstrength * (1 if strength is None else strength) + db * (0 if b is None else b)
            dgains = (_plane_sums(dy * y.masked_fill(y.abs() >= limit, 0)) - offsets) / gains
            dx = (dz * gains[:, :, None, None]).to(result.dtype)
        _, _, for_bias, for_strength, for_styles, _, _ = ctx.needs_input_grad
        dstrength = dstrength.sum().reshape(strength.shape) if for_strength else None
        return dx, dgains, db.sum(0) if for_bias else None, dstrength, dstyles if for_styles else None, None, None


class _Filtered(torch.autograd.Function):
    """The second output is as in `_Finished`."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gains: Tensor,
        b: Tensor,
        styles: Tensor,
        filters: _stages.Filters,
        plans: _stages.Plans,
        slope: float,
        clamp: float,
    ) -> tuple[Tensor, Tensor]:
        stages = *filters, *registry.flatten_plans(plans)
        result, record = registry.filtered_lrelu(x, gains, b, styles, *stages, slope, clamp, None, True)
        stand_in = _stand_in(ctx, result)
        ctx.save_for_backward(result, stand_in, gains, b, styles, record, *filters)
        ctx.plans, ctx.size, ctx.slope, ctx.clamp = plans, x.shape, slope, clamp
        return result, stand_in

    @staticmethod
    def backward(ctx: Any, dresult: Tensor | None, dy: Tensor | None) -> tuple[Tensor | None, ...]:
        result, stand_in, gains, b, styles, record, first, second = ctx.saved_tensors
        adjoint = _stages.adjoint(ctx.plans, ctx.size)
        if dresult is not None and dy is None and not torch.is_grad_enabled():
            stages = second, first, *registry.flatten_plans(adjoint)
            dx, sums = registry.filtered_lrelu_gradient(
                dresult, result, gains, b, styles, *stages, ctx.slope, ctx.clamp, record
            )
            dgains, db, dstyles = sums.unbind(0)
        else:
            layout = memory_format(result)
            replay = functools.partial(_stages.replay, slope=ctx.slope, record=record, layout=layout)
            zeros = result.new_zeros(ctx.size)
            k = replay(zeros, (first, second), ctx.plans, clamp=ctx.clamp if math.isfinite(ctx.clamp) else 0)
            y, dy, dstyles = _undo_styles(result, stand_in, styles, dresult, dy)
            dz = replay(dy.to(result.dtype), (second, first), adjoint).to(dy.dtype)
            db = _plane_sums(dz)
            dgains = (_plane_sums(dy * (y - k)) - db * b) / gains
            dx = (dz * gains[:, :, None, None]).to(result.dtype)
        return dx, dgains, db.sum(0), dstyles, None, None, None, None


def _stand_in(ctx: Any, result: Tensor) -> Tensor:
    """A tensor of the result's shape that takes no memory. Its gradient is `None` unless it has been used."""
    ctx.set_materialize_grads(False)
    return result.new_empty_strided(result.shape, (0, 0, 0, 0), dtype=real(result.dtype))


def _undo_styles(
    result: Tensor, stand_in: Tensor, styles: Tensor | None, dresult: Tensor | None, dy: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """y, its whole gradient and that of the styles, in steps that can be differentiated again, and in full precision.

    Differentiating `result / styles` would give two large terms that cancel. So y takes its values from that quotient,
    and its place in the graph from the stand-in.
    """
    dresult = torch.zeros_like(result) if dresult is None else dresult
    dresult, values = dresult.to(stand_in.dtype), result.detach().to(stand_in.dtype)
    if styles is None:
        return _InPlaceOf.apply(stand_in, values), dresult if dy is None else dresult + dy, None
    least = least_style(result.dtype)
    y = _InPlaceOf.apply(stand_in, values / torch.where(styles.abs() < least, least, styles.detach())[:, :, None, None])
    scaled = dresult * styles[:, :, None, None]
    return y, scaled if dy is None else scaled + dy, _plane_sums(dresult * y)


class _InPlaceOf(torch.autograd.Function):
    """Has the values of its second argument, and passes its gradient to the first."""

    @staticmethod
    def forward(ctx: Any, stand_in: Tensor, values: Tensor) -> Tensor:
        return values.view_as(values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None


def _plane_sums(x: Tensor) -> Tensor:
    return x.sum((2, 3))


def _trial_operands(x: Tensor) -> Callable[[int, Tensor], Tensor]:
    """Makes operands with given values that depend on row i of `x`, so that its gradient holds all the sums."""
    change = (x - x.detach()).to(real(x.dtype))
    return lambda row, values: values + change[:, :, row, 0][(0,) * (2 - values.ndim)]


def _finish_trial(x: Tensor, native: bool, width: int) -> Tensor:
    """The results are odd numbers of eighths, and so keep clear of the kink and of the clamp."""
    x, noise = x[:, :, :5, :width], functools.partial(exact_noise, device=x.device)
    operand, planes = _trial_operands(x), x.shape[:2]
    gains, styles = operand(0, 1.0 + (noise(planes, seed=3) > 0)), operand(1, noise(planes, seed=4))
    b, strength = operand(2, noise(planes[1:], seed=5) + 1 / 16), operand(3, torch.ones((), device=x.device))
    finish = Finish(noise((len(x), 1, 5, width), seed=6), strength, b, "relu", 2, 2)
    if native:
        return _Finished.apply(x, gains, b, strength, styles, finish.noise, finish.curve())[0]
    return modulate(x, gains, finish, "ref") * styles[:, :, None, None]


def _filter_trial(x: Tensor, native: bool, ranks: tuple[int, int], plans: _stages.Plans) -> Tensor:
    noise, operand, planes = functools.partial(exact_noise, device=x.device), _trial_operands(x), x.shape[:2]
    gains, styles = operand(0, 1.0 + (noise(planes, seed=3) > 0)), operand(1, noise(planes, seed=4))
    b = operand(2, noise(planes[1:], seed=5))

    def run(filters: _stages.Filters) -> Tensor:
        chain = filters, plans, 0.25, 0.7
        if native:
            return _filtered(x, gains, b, styles, *chain)
        return _stages.in_steps(x * gains[:, :, None, None], b, *chain, impl="ref") * styles[:, :, None, None]

    return torch.cat([run(filters) for filters in _stages.trial_filters(ranks, plans, x.device)])
