"""Compares a native kernel with its portable PyTorch version, in values and in first and second derivatives."""

import pytest
import torch
from hypothesis import assume
from hypothesis import strategies as st

from torch_utils.ops import _fused
from torch_utils.ops.bias_act import bias_act
from torch_utils.ops.filtered_lrelu import filtered_lrelu
from torch_utils.ops.modulate import Finish, modulate
from torch_utils.ops.upfirdn2d import setup_filter, upfirdn2d

LAYOUTS = {
    "contiguous": lambda x: x,
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.transpose(2, 3).contiguous().transpose(2, 3),
    "sliced": lambda x: torch.cat([x, x], 1).repeat_interleave(2, 3)[:, : x.shape[1], :, ::2],
    "expanded": lambda x: x[:1].expand_as(x),
    "misaligned": lambda x: (
        torch.cat([x.new_zeros(1), x.movedim(1, 3).flatten()])[1:].view_as(x.movedim(1, 3)).movedim(3, 1)
    ),
}
TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-12}

dtypes = st.sampled_from(list(TOLERANCE))
layouts = st.sampled_from(list(LAYOUTS))
# Heights and widths on both sides of the sizes at which work is cut into tiles.
shapes = st.tuples(
    st.sampled_from([2, 1, 3, 0]),
    st.sampled_from([3, 1, 16, 17, 35]),
    st.sampled_from([7, 1, 2, 13, 70]),
    st.sampled_from([9, 1, 3, 37, 90]),
)
filters = st.none() | st.tuples(st.integers(1, 13)) | st.tuples(st.integers(1, 6), st.integers(1, 6))
paddings = st.lists(st.integers(-5, 14), min_size=4, max_size=4)
factors = st.integers(1, 4)


def noise(shape, seed=0, device="cpu"):
    """Return seeded normal values. They are float32, so that both precisions see exactly the same input."""
    return None if shape is None else torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(device)


def eighths(shape, seed=0, device="cpu"):
    """Return multiples of 1/8. Their sums and products are exact, so both versions take the same branch of a ReLU."""
    return None if shape is None else (noise(shape, seed, device) * 6).round() / 8


def derivatives(op, inputs, layout):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = op(*inputs)
    dy = LAYOUTS[layout](noise(y.shape, 1).to(y)).requires_grad_()
    only_first = torch.autograd.grad(y, inputs, dy, retain_graph=True)  # This may take a faster path.
    grads = torch.autograd.grad(y, inputs, dy, create_graph=True)
    (second,) = torch.autograd.grad(grads, dy, [noise(grad.shape, 2).to(y) for grad in grads])
    return y, *only_first, *grads, second


def assert_same(op, inputs, dtype, x_layout, dy_layout, device="cpu"):
    inputs = [LAYOUTS[x_layout](inputs[0].to(device, dtype)), *(x.to(device, dtype) for x in inputs[1:])]
    try:
        expected = derivatives(lambda *a: op(*a, impl="ref"), [x.cpu().double() for x in inputs], dy_layout)
    except ValueError:
        with pytest.raises(ValueError, match="smaller than"):
            op(*inputs)
        assume(False)
    for got, want in zip(derivatives(op, inputs, dy_layout), expected, strict=True):
        assert got.dtype == dtype
        scale = max(want.abs().max().item(), 1) if want.numel() else 1
        torch.testing.assert_close(got.cpu().double(), want, rtol=0, atol=TOLERANCE[dtype] * scale)


def _check_drawn(op, draw, device, dim=None, values=noise):
    shape = draw(shapes)
    inputs = [values(shape)] + ([] if dim is None else [values(shape[dim], 5)])
    assert_same(op, inputs, draw(dtypes), draw(layouts), draw(layouts), device)


def check_upfirdn2d(draw, device="cpu"):
    taps, up, down = draw(filters), draw(st.tuples(factors, factors)), draw(st.tuples(factors, factors))
    padding, flip = draw(paddings), draw(st.booleans())

    def op(x, **impl):
        return upfirdn2d(x, noise(taps, 3, x.device), up, down, padding, flip, gain=1.7, **impl)

    _check_drawn(op, draw, device)


def check_filtered_lrelu(draw, device="cpu"):
    up_taps, down_taps, up, down, padding = draw(filters), draw(filters), draw(factors), draw(factors), draw(paddings)
    slope, clamp, flip = draw(st.sampled_from([0.25, 0, 2])), draw(st.sampled_from([None, 1.1])), draw(st.booleans())

    def op(x, b, **impl):
        fu, fd = eighths(up_taps, 3, x.device), noise(down_taps, 4, x.device)
        return filtered_lrelu(x, fu, fd, b, up, down, padding, 2, slope, clamp, flip, **impl)

    _check_drawn(op, draw, device, dim=1, values=eighths)


def check_bias_act(draw, device="cpu"):
    dim, act = draw(st.integers(0, 3)), draw(st.sampled_from(["linear", "relu", "lrelu", "swish"]))
    alpha = draw(st.sampled_from([None, 0, 1.5, -0.5]))
    gain, clamp = draw(st.sampled_from([None, -0.7, 3])), draw(st.sampled_from([None, 0.9]))

    def op(x, b, **impl):
        return bias_act(x, b, dim, act, alpha, gain, clamp, **impl)

    _check_drawn(op, draw, device, dim)


def check_modulate(draw, device="cpu"):
    shape, act = draw(shapes), draw(st.sampled_from(["lrelu", "linear", "relu", "swish"]))
    gain, clamp = draw(st.sampled_from([1, -0.5, 2])), draw(st.sampled_from([None, 0.93]))  # No value can equal 0.93.
    noise_shape = draw(st.sampled_from([shape[2:], (shape[0], 1, *shape[2:]), None, (1, shape[3])]))
    dtype, dy_layout = draw(dtypes), draw(layouts)
    x_layout = draw(st.sampled_from(["channels_last", "misaligned"]) | layouts)

    def op(x, scale, b, strength=None, grain=None, **impl):
        grain = eighths(noise_shape, 7).to(x) if grain is None and noise_shape else grain
        return modulate(x, scale, Finish(grain, strength, b, act, gain, clamp), **impl)

    inputs = [eighths(shape), eighths(shape[:2], 4), eighths(shape[1], 5)]
    if noise_shape:
        inputs += [torch.tensor(0.75), eighths(noise_shape, 7)][: draw(st.integers(0, 2))]
    assert_same(op, inputs, dtype, x_layout, dy_layout, device)


def fused_operands(shape):
    """Return an input, gains that are not zero, a bias, and styles that may be negative or zero."""
    return [eighths(shape), eighths(shape[:2], 4).abs() + 0.5, eighths(shape[1], 5), eighths(shape[:2], 6)]


def fused_finish(grain=None, act="lrelu", gain=2, clamp=1.13, has_styles=True):
    def op(x, gains, b, styles, strength=None, impl=None):
        finish = Finish(None if grain is None else grain.to(x), strength, b, act, gain, clamp)
        if impl:
            y = modulate(x, gains, finish, impl) * (styles[:, :, None, None] if has_styles else 1)
        else:
            y = _fused.finish_layer(x, gains, finish, styles if has_styles else None)
        return y if has_styles else y + 0 * styles.sum()

    return op


def fused_filter(up_taps, down_taps, up, down, padding, clamp):
    def op(x, gains, b, styles, impl=None):
        filters = eighths(up_taps, 3, x.device), noise(down_taps, 4, x.device)
        if impl:
            y = filtered_lrelu(x * gains[:, :, None, None], *filters, b, up, down, padding, 2, clamp=clamp, impl=impl)
            return y * styles[:, :, None, None]
        return _fused.filter_layer(x, gains, b, filters, up, down, padding, 2, clamp, styles)

    return op


def check_fused_finish(draw, device="cpu"):
    shape, act = draw(shapes), draw(st.sampled_from(["lrelu", "linear", "relu", "swish"]))
    gain, clamp = draw(st.sampled_from([1, -0.5, 2])), draw(st.sampled_from([None, 0.93]))
    grain = eighths(draw(st.sampled_from([shape[2:], (shape[0], 1, *shape[2:]), None])), 7)
    inputs = fused_operands(shape) + [torch.tensor(0.75)] * (grain is not None and draw(st.booleans()))
    op, x_layout = fused_finish(grain, act, gain, clamp, draw(st.booleans())), st.just("channels_last") | layouts
    assert_same(op, inputs, draw(dtypes), draw(x_layout), draw(layouts), device)


def check_fused_filter(draw, device="cpu"):
    geometry = draw(filters), draw(filters), draw(factors), draw(factors), draw(paddings)
    op = fused_filter(*geometry, draw(st.sampled_from([1.1037, None])))
    # In float64: a drawn filter can make all of the sums cancel, and then nothing sets a scale for float32's error.
    assert_same(op, fused_operands(draw(shapes)), torch.float64, draw(layouts), draw(layouts), device)


CHECKS = [check_upfirdn2d, check_filtered_lrelu, check_bias_act, check_modulate, check_fused_finish, check_fused_filter]


def chain(x, **impl):
    f = setup_filter(noise(12, 3).abs(), x.device)
    x = filtered_lrelu(x, f, f.outer(f), None, 2, 2, 10, clamp=1.5, **impl)
    return bias_act(upfirdn2d(x, f, up=2, padding=3, **impl), act="lrelu", **impl)
