"""Native kernels against their portable twins, on seeded awkward inputs, to second order."""

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from torch_utils.kernels import cpu
from torch_utils.ops.bias_act import bias_act
from torch_utils.ops.filtered_lrelu import filtered_lrelu
from torch_utils.ops.upfirdn2d import setup_filter, upfirdn2d

LAYOUTS = {
    "contiguous": lambda x: x,
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.transpose(2, 3).contiguous().transpose(2, 3),
    "sliced": lambda x: torch.cat([x, x], 1).repeat_interleave(2, 3)[:, : x.shape[1], :, ::2],
    "expanded": lambda x: x[:1].expand_as(x),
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


def noise(shape, seed=0):
    """Values that float32 holds exactly, so that both precisions see the same input."""
    return None if shape is None else torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def derivatives(op, inputs, layout):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = op(*inputs)
    dy = LAYOUTS[layout](noise(y.shape, 1).to(y.dtype)).requires_grad_()
    grads = torch.autograd.grad(y, inputs, dy, create_graph=True)
    (second,) = torch.autograd.grad(grads, dy, [noise(grad.shape, 2).to(y.dtype) for grad in grads])
    return y, *grads, second


def assert_same(op, inputs, dtype, x_layout, dy_layout):
    inputs = [LAYOUTS[x_layout](inputs[0].to(dtype)), *(x.to(dtype) for x in inputs[1:])]
    try:
        expected = derivatives(lambda *a: op(*a, impl="ref"), [x.double() for x in inputs], dy_layout)
    except ValueError:
        with pytest.raises(ValueError, match="smaller than"):
            op(*inputs)
        assume(False)
    for got, want in zip(derivatives(op, inputs, dy_layout), expected, strict=True):
        assert got.dtype == dtype
        scale = max(want.abs().max().item(), 1) if want.numel() else 1
        torch.testing.assert_close(got.double(), want, rtol=0, atol=TOLERANCE[dtype] * scale)


@given(shapes, filters, st.tuples(factors, factors), st.tuples(factors, factors), paddings, st.booleans(), st.data())
def test_upfirdn2d(shape, taps, up, down, padding, flip, data):
    def op(x, **impl):
        return upfirdn2d(x, noise(taps, 3), up, down, padding, flip, gain=1.7, **impl)

    assert_same(op, [noise(shape)], data.draw(dtypes), data.draw(layouts), data.draw(layouts))


@given(shapes, filters, filters, factors, factors, paddings, st.booleans(), st.data())
def test_filtered_lrelu(shape, up_taps, down_taps, up, down, padding, flip, data):
    # Small integers and powers of two keep the upsampled signal exact, so rounding cannot cross a kink.
    fu, fd = None if up_taps is None else (noise(up_taps, 3) * 4).round() / 8, noise(down_taps, 4)
    x, b = (noise(shape) * 8).round() / 8, (noise(shape[1], 5) * 8).round() / 8
    slope, clamp = data.draw(st.sampled_from([0.25, 0, 2])), data.draw(st.sampled_from([None, 1.1]))

    def op(x, b, **impl):
        return filtered_lrelu(x, fu, fd, b, up, down, padding, 2, slope, clamp, flip, **impl)

    assert_same(op, [x, b], data.draw(dtypes), data.draw(layouts), data.draw(layouts))


@given(shapes, st.integers(0, 3), st.sampled_from(["linear", "relu", "lrelu"]), st.data())
def test_bias_act(shape, dim, act, data):
    alpha = data.draw(st.sampled_from([None, 0, 1.5, -0.5]))
    gain, clamp = data.draw(st.sampled_from([None, -0.7, 3])), data.draw(st.sampled_from([None, 0.9]))

    def op(x, b, **impl):
        return bias_act(x, b, dim, act, alpha, gain, clamp, **impl)

    assert_same(op, [noise(shape), noise(shape[dim], 5)], data.draw(dtypes), data.draw(layouts), data.draw(layouts))


def chain(x, **impl):
    f = setup_filter(noise(12, 3).abs())
    x = filtered_lrelu(x, f, f.outer(f), None, 2, 2, 10, clamp=1.5, **impl)
    return bias_act(upfirdn2d(x, f, up=2, padding=3, **impl), act="lrelu", **impl)


def test_native_is_the_default(monkeypatch):
    monkeypatch.delenv("STYLEGAN_KERNELS")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        chain(noise((1, 2, 8, 8)))
    ran = {event.key for event in profile.key_averages()}
    assert {"stylegan::filtered_lrelu", "stylegan::upfirdn2d", "stylegan::bias_act"} <= ran
    assert not any("conv" in name for name in ran)


@pytest.mark.parametrize("own_threads", [False, True])
def test_result_does_not_depend_on_threading(own_threads, monkeypatch):
    def run(threads):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        return derivatives(chain, [noise((1, 20, 130, 70))], "contiguous")

    if own_threads:
        monkeypatch.setattr(cpu, "_thread_pool", lambda: None)
    assert all(torch.equal(a, b) for a, b in zip(run(1), run(5), strict=True))


@pytest.mark.parametrize("width", [16, 32, 64])
def test_every_vector_width(width, monkeypatch):
    """NEON, AVX2 and AVX-512 widths. The compiler splits vectors that this machine does not have."""
    monkeypatch.setenv("CXXFLAGS", f"-DVECTOR_BYTES={width}")
    monkeypatch.setattr(cpu, "_libraries", {})
    assert_same(chain, [noise((2, 19, 9, 11))], torch.float32, "channels_last", "contiguous")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_once(dtype):
    x, f = noise((2, 5, 9, 9)).to(dtype), setup_filter(noise(12, 3).abs())
    for op in (
        lambda x: filtered_lrelu(x, f, f, None, 2, 2, 10),
        lambda x: upfirdn2d(x, f, up=2),
        lambda x: bias_act(x, act="lrelu"),
    ):
        assert torch.equal(op(x), op(x.float()).to(dtype))


def test_half_precision_clamp_stops_the_gradient():
    x = torch.tensor([5.0, 0.1], dtype=torch.bfloat16, requires_grad=True)
    bias_act(x, clamp=0.7).sum().backward()  # bfloat16 rounds 0.7 down.
    assert x.grad.tolist() == [0, 1]


def test_nan_is_not_clamped_away():
    assert chain(torch.full((1, 1, 4, 4), torch.nan)).isnan().all()
    assert bias_act(torch.tensor([torch.nan]), act="lrelu", clamp=1).isnan().all()


def test_backward_keeps_two_bits_per_upsampled_sample():
    x, f = noise((2, 32, 20, 20)).requires_grad_(), setup_filter([1] * 12)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        filtered_lrelu(x, f, f, None, 2, 2, 10)
    assert sum(t.nbytes for t in saved if t is not f) == 2 * 32 * 49 * 49 // 4


def test_layout_is_kept():
    for layout in (torch.contiguous_format, torch.channels_last):
        assert chain(noise((2, 5, 8, 8)).contiguous(memory_format=layout)).is_contiguous(memory_format=layout)


def test_torch_compile_traces_the_kernels():
    f, g = setup_filter([1] * 12), setup_filter([1, 2] * 6)

    def op(x):
        return bias_act(upfirdn2d(filtered_lrelu(x, f, g, None, 2, 2, 10), f, up=2), act="lrelu").square().sum()

    x = noise((1, 4, 8, 8)).requires_grad_()
    (expected,) = torch.autograd.grad(op(x), x)
    (got,) = torch.autograd.grad(torch.compile(op, backend="aot_eager", fullgraph=True)(x), x)
    torch.testing.assert_close(got, expected)
