"""Native kernels against their portable twins, on seeded awkward inputs, to second order."""

import functools
import pickle

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from twins import (
    CHECKS,
    assert_same,
    chain,
    derivatives,
    dtypes,
    eighths,
    factors,
    fused_filter,
    fused_operands,
    layouts,
    noise,
    paddings,
)

from torch_utils import kernels
from torch_utils.kernels.cpu import library, memory
from torch_utils.ops import _fused, conv2d_gradfix, winograd
from torch_utils.ops.bias_act import bias_act
from torch_utils.ops.filtered_lrelu import filtered_lrelu
from torch_utils.ops.modulate import modulate
from torch_utils.ops.upfirdn2d import setup_filter, upfirdn2d


@pytest.mark.parametrize(
    "check", [pytest.param(check, marks=pytest.mark.long) if "filter" in check.__name__ else check for check in CHECKS]
)
@given(data=st.data())
def test_native_matches_portable(check, data):
    check(data.draw)


@pytest.mark.parametrize("rank", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_filters_of_low_rank(rank, dtype):
    f = eighths((12, rank), 1) @ eighths((rank, 11), 2)
    for up, down in ((1, 2), (2, 1), (3, 2)):
        op = functools.partial(upfirdn2d, f=f, up=up, down=down, padding=[7, 3, 14, 2])
        assert_same(op, [noise((1, 17, 21, 90))], dtype, "channels_last", "contiguous")


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(("up_taps", "down_taps", "up"), [((12,), (12,), 2), ((24,), (12, 12), 4)])
@pytest.mark.slow
def test_fused_sums_count_every_sample_once(up_taps, down_taps, up, layout):
    op = fused_filter(up_taps, down_taps, up, 2, [9, 8, 9, 8], 41.337)  # Many samples pass this clamp.
    assert_same(op, fused_operands((2, 17, 70, 140)), torch.float32, layout, layout)


def mirrored(shape, seed):
    return (taps := eighths(shape, seed)) + taps.flip(0)


@pytest.mark.parametrize(("up", "down"), [(2, 2), (4, 2), (2, 4)])
@settings(max_examples=12)
@given(
    st.data(),
    st.integers(0, 4),
    st.sampled_from([None, 3.37, 90.37]),
    st.lists(st.integers(-3, 30), min_size=4, max_size=4),
)
def test_symmetric_filters(up, down, data, rank, clamp, padding):
    """StyleGAN3's filters have kernels of their own. A rank of 0 stands for a separable filter."""
    fd = mirrored((6 * down, rank), 4) @ mirrored((6 * down, rank), 5).T if rank else mirrored(6 * down, 4)
    filters = mirrored(6 * up, 3), fd

    def op(x, gains, b, styles, impl=None):
        if impl:
            y = filtered_lrelu(x * gains[:, :, None, None], *filters, b, up, down, padding, 2, clamp=clamp, impl=impl)
            return y * styles[:, :, None, None]
        return _fused.filter_layer(x, gains, b, filters, up, down, padding, 2, clamp, styles)

    shape = data.draw(st.sampled_from([(2, 17, 21, 23), (1, 3, 70, 19), (1, 2, 19, 210)]))
    assert_same(op, fused_operands(shape), torch.float64, data.draw(layouts), data.draw(layouts))


@settings(max_examples=30)
@given(st.tuples(factors, factors), st.tuples(factors, factors), paddings, st.integers(1, 4), st.booleans(), dtypes)
def test_small_separable_filters(up, down, padding, taps, flip, dtype):
    f = eighths((taps, 1), 3) * torch.tensor([1.0, -2, 4, 0.5])
    op = functools.partial(upfirdn2d, f=f, up=up, down=down, padding=padding, flip_filter=flip, gain=2)
    assert_same(op, [noise((2, 19, 9, 12))], dtype, "channels_last", "channels_last")


@pytest.fixture
def reusing():
    with memory.reusing():
        yield


def test_the_results_of_an_operator_can_be_resized():
    y = bias_act(noise((2, 32, 80, 80)), act="relu")
    assert torch.equal(torch.add(torch.ones(2**20), 1, out=y.resize_(0)), torch.full([2**20], 2.0))


def test_results_in_the_region_can_be_pickled_and_shared(reusing):
    y = bias_act(noise((2, 32, 80, 80)).contiguous(memory_format=torch.channels_last), act="relu")
    assert (y.data_ptr() % 64, y.storage_offset(), y.untyped_storage().nbytes()) == (0, 0, y.nbytes)
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(pickle.loads(pickle.dumps(y)), y.share_memory_())
    assert y.requires_grad_().is_leaf


def test_memory_is_reused_only_once_nothing_refers_to_it(reusing):
    x = noise((1, 32, 100, 100))
    first = bias_act(x, act="relu", gain=1)
    address, view, array = first.data_ptr(), first[0, 1], bias_act(x, gain=3).numpy()
    del first
    others = [bias_act(x, gain=2) for _ in range(3)]
    assert torch.equal(view, x[0, 1].relu())
    assert torch.equal(torch.from_numpy(array), x * 3)
    del view
    others.append(bias_act(x, gain=2))
    assert others[-1].data_ptr() == address


def test_gradients_in_the_region_are_added_in_place(reusing):
    x = noise((1, 32, 100, 100)).requires_grad_()
    branching = x * 2
    total = bias_act(branching, act="relu").sum() + bias_act(branching, act="lrelu").sum()
    with torch.profiler.profile() as profile:
        total.backward()
    assert {event.key for event in profile.key_averages()} & {"aten::add", "aten::add_"} == {"aten::add_"}


def test_results_that_the_region_cannot_hold(reusing, monkeypatch):
    monkeypatch.setattr(memory, "_REGION_BYTES", 2**21)
    monkeypatch.setattr(memory, "_region", memory._Region())
    x = noise((1, 32, 100, 100))
    results = [bias_act(x, gain=gain) for gain in (2, 3, 4)]
    assert [y.untyped_storage().resizable() for y in results] == [False, True, True]
    assert all(torch.equal(y, x * gain) for y, gain in zip(results, (2, 3, 4), strict=True))


def test_a_filter_that_is_nearly_of_low_rank_keeps_its_remainder():
    f = torch.ones(12, 12) / 144
    f[3, 4] += 1e-4
    assert_same(functools.partial(upfirdn2d, f=f), [noise((1, 2, 30, 30))], torch.float32, "contiguous", "contiguous")


def test_a_filter_of_zeros():
    assert not upfirdn2d(noise((1, 2, 9, 9)), torch.zeros(4, 4)).any()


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
        monkeypatch.setattr(library, "_thread_pool", lambda: None)
    assert all(torch.equal(a, b) for a, b in zip(run(1), run(5), strict=True))


@pytest.mark.parametrize("width", [16, 32, 64])
@pytest.mark.slow
def test_every_vector_width(width, monkeypatch):
    """NEON, AVX2 and AVX-512 widths. The compiler splits vectors that this machine does not have."""
    monkeypatch.setenv("CXXFLAGS", f"-DVECTOR_BYTES={width}")
    monkeypatch.setattr(library, "_libraries", {})
    assert_same(chain, [noise((2, 19, 9, 11))], torch.float32, "channels_last", "contiguous")

    def layer(x, weight, scale, impl="cuda"):
        return modulate((F if impl == "ref" else conv2d_gradfix).conv2d(x, weight, padding=1), scale, impl=impl)

    operands = [noise((2, 19, 13, 15)), noise((21, 19, 3, 3)), noise((2, 21))]
    assert_same(layer, operands, torch.float32, "channels_last", "contiguous")
    # The self-checks run every other scheme and the symmetric filters.
    monkeypatch.setattr(kernels, "_verdicts", {})
    wide = noise((1, 128, 16, 16)).contiguous(memory_format=torch.channels_last)
    assert all(winograd.suits(wide, noise((128, 128, taps, taps))) for taps in (1, 3))
    chain(wide.requires_grad_())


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
