"""The CPU's own convolution, against PyTorch's in float64."""

import functools

import pytest
import torch
import torch.nn.functional as F
from conformance import error
from helpers import operators_run
from hypothesis import given, settings
from hypothesis import strategies as st
from twins import LAYOUTS, assert_same, derivatives, dtypes, layouts, noise

from stylegan.networks import stylegan2, stylegan3
from stylegan.networks.discriminator import Discriminator
from torch_utils import kernels
from torch_utils.kernels.cpu import library
from torch_utils.ops import conv2d_gradfix, winograd
from torch_utils.ops.modulate import Finish
from torch_utils.ops.upfirdn2d import setup_filter
from training.loss import StyleGAN2Loss

last = LAYOUTS["channels_last"]
widths = st.sampled_from([16, 17, 31, 32, 50])
sides = st.sampled_from([16, 17, 18, 19, 45])


def convolution(padding=1, stride=1, name="conv2d"):
    return lambda x, w, impl=None: getattr(F if impl else conv2d_gradfix, name)(x, w, None, stride, padding)


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
@pytest.mark.parametrize("stride", [1, 2])
@settings(max_examples=15)
@given(st.integers(1, 3), widths, widths, sides, sides, st.integers(0, 2), dtypes, layouts)
def test_values_and_two_derivatives(name, stride, count, inputs, outputs, height, width, padding, dtype, dy_layout):
    weight = noise((outputs, inputs, 3, 3), 4)
    operands = [noise((count, inputs, height, width)), weight if name == "conv2d" else weight.transpose(0, 1)]
    with operators_run() as ran:
        assert_same(convolution(padding, stride, name), operands, dtype, "misaligned", dy_layout)
    assert "stylegan::weight_gradient" in ran
    assert "stylegan::convolve" in ran


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
@pytest.mark.parametrize("stride", [1, 2])
@settings(max_examples=25)
@given(st.data(), st.sampled_from([1, 3, 2, 4]), st.integers(0, 2), dtypes, layouts)
def test_small_convolutions_are_direct(name, stride, data, taps, padding, dtype, dy_layout):
    inputs, outputs = (data.draw(st.sampled_from(choices)) for choices in ([3, 2, 17, 33], [16, 1, 5, 35]))
    height, width = data.draw(st.tuples(st.integers(5, 9), st.integers(5, 9)))
    weight = noise((outputs, inputs, taps, taps), 4)
    operands = [noise((3, inputs, height, width)), weight if name == "conv2d" else weight.transpose(0, 1)]
    with operators_run() as ran:
        assert_same(convolution(padding, stride, name), operands, dtype, "misaligned", dy_layout)
    assert "stylegan::convolve_directly" in ran


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("shape", "outputs", "padding", "stride"),
    [
        ((1, 200, 16, 16), 300, 1, 1),  # The threads share the patches.
        ((2, 67, 29, 35), 70, 1, 1),  # Patches of six outputs.
        ((3, 67, 18, 11), 81, 2, 1),  # The same, laid over the input, and added where they overlap.
        ((1, 64, 6, 6), 64, 2, 1),
        ((2, 70, 4, 3), 70, 1, 1),  # Fewer patches than the inner loop has rows.
        ((2, 65, 14, 9), 64, 0, 2),  # The last row of the input takes no part.
    ],
)
def test_wide_layers(shape, outputs, padding, stride, dtype):
    operands = [noise(shape), noise((outputs, shape[1], 3, 3))]
    with operators_run() as ran:
        assert_same(convolution(padding, stride), operands, dtype, "channels_last", "sliced")
    assert "stylegan::convolve" in ran


@pytest.mark.parametrize(("inputs", "outputs"), [(128, 128), (130, 181), (259, 131), (130, 1), (19, 4), (19, 5)])
@pytest.mark.parametrize("padding", [0, 1])
def test_pointwise_layers(inputs, outputs, padding):
    """From 128 channels on they use Strassen's method, and up to four outputs have a kernel of their own."""
    x, weight, styles, gains = (
        noise((3, inputs, 7, 9)),
        noise((outputs, inputs, 1, 1)),
        noise((3, inputs)),
        noise((3, outputs)),
    )
    finish = Finish(noise((3, 1, 7 + 2 * padding, 9 + 2 * padding)), None, noise(outputs, 1), "lrelu", 1.5, 30)
    y = F.conv2d((x * styles[:, :, None, None]).double(), weight.double(), padding=padding) * gains[:, :, None, None]
    assert error(winograd.convolve(last(x), weight, padding, styles, gains, finish), finish(y, "ref")) < 1e-5


@pytest.mark.parametrize("is_transposed", [False, True])
def test_small_rows_of_a_wide_pointwise_weight_keep_their_precision(is_transposed):
    """Demodulation magnifies such rows, and Strassen's method adds them to the others."""
    x, weight = noise((1, 131, 16, 16)), noise((130, 131, 1, 1))
    weight *= torch.logspace(-8, 0, 130)[:, None, None, None]
    weight[7] = 0
    weight = weight.transpose(0, 1).contiguous().transpose(0, 1) if is_transposed else weight
    got, expected = winograd.convolve(last(x), weight, 0), F.conv2d(x.double(), weight.double())
    assert not got[:, 7].any()
    assert max(error(got[:, row], expected[:, row]) for row in range(130) if row != 7) < 1e-5


def test_phases_interleave_their_convolutions():
    x, weight, grain = last(noise((2, 16, 9, 7))), noise((5, 16, 3, 3)), noise((18, 14))
    phases = noise((2, 2, 9, 9), 1)
    taps = (weight.flatten(2)[:, None] @ phases.flatten(0, 1)).reshape(20, 16, 3, 3)
    expected = F.pixel_shuffle(F.conv2d(x.double(), taps.double(), padding=1), 2) + grain
    assert error(winograd.convolve(x, weight, 1, finish=Finish(grain), phases=phases), expected) < 1e-5


def test_a_picture_does_not_depend_on_its_batch():
    x, weight = last(noise((9, 64, 24, 24))), noise((64, 64, 3, 3))
    for padding in (1, 2):
        assert torch.equal(winograd.convolve(x, weight, padding)[4:5], winograd.convolve(x[4:5], weight, padding))


def test_weights_that_are_edited_in_place_are_used_at_once():
    layer, x, w = stylegan2.SynthesisLayer(64, 64, 8, 8, up=2), last(noise((1, 64, 4, 4))), noise((1, 8))
    with torch.no_grad():
        layer(x, w, "const")
        layer.weight.data[:, :32] *= -3  # This does not change the tensor's version.
        with operators_run() as ran:
            got = layer(x, w, "const")
        with kernels.portable():
            assert error(got, layer.double()(x.double(), w.double(), "const")) < 1e-5
    assert {"stylegan::kernel_energy", "stylegan::convolve_and_double"} <= ran


@pytest.mark.parametrize("own_threads", [False, True])
def test_result_does_not_depend_on_threading(own_threads, monkeypatch):
    def run(threads):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        # Narrow and wide weight gradients, two kinds of overlapping patches, and the direct form.
        cases = [(20, 35, 1, 1), (40, 35, 1, 1), (16, 16, 1, 2), (64, 64, 2, 1), (8, 16, 1, 2)]
        operands = [([last(noise((2, i, 48, 41))), noise((o, i, 3, 3))], rest) for i, o, *rest in cases]
        return [d for inputs, rest in operands for d in derivatives(convolution(*rest), inputs, "contiguous")]

    if own_threads:
        monkeypatch.setattr(library, "_thread_pool", lambda: None)
    assert all(torch.equal(a, b) for a, b in zip(run(1), run(5), strict=True))


@pytest.mark.parametrize("outputs", [3, 16, 37])
@pytest.mark.parametrize(("taps", "up", "flip"), [(3, 1, True), (1, 1, True), (3, 2, False), (3, 2, True)])
@pytest.mark.parametrize("noise_batch", [(), (2, 1)])
@pytest.mark.parametrize("f", [noise((4, 4)).abs(), [1, 2, 4, 3]], ids=["general", "separable"])
def test_sampling_takes_one_pass(outputs, taps, up, flip, noise_batch, f, monkeypatch):
    operands = noise((2, 21, 13, 18)), noise((outputs, 21, taps, taps), 1), noise((2, 21), 2)
    monkeypatch.setattr("torch_utils.kernels.cpu.convolution._BYTES_AT_ONCE", 2**15)
    x, *rest = *operands, noise((*noise_batch, 13 * up, 18 * up), 3)
    options = {
        "up": up,
        "padding": taps // 2,
        "resample_filter": setup_filter(f),
        "flip_weight": flip,
    }
    expected = stylegan2.modulated_conv2d(x.double(), *(tensor.double() for tensor in rest), **options)
    stylegan2.modulated_conv2d(last(x), *rest, **options)
    with operators_run() as ran:
        got = stylegan2.modulated_conv2d(last(x), *rest, **options)
    assert error(got, expected) < 1e-5
    assert ("stylegan::convolve" if up == 1 else "stylegan::convolve_and_double") in ran
    assert "stylegan::modulate" not in ran


def test_features_that_are_broadcast_over_the_image():
    x, weight, styles = noise((2, 16, 1, 1)).expand(2, 16, 4, 4), noise((16, 16, 3, 3)), noise((2, 16))
    got, expected = (stylegan2.modulated_conv2d(each, weight, styles) for each in (x, x.contiguous()))
    assert error(got, expected) < 1e-5


def test_a_linear_layer_is_its_own_forward_derivative():
    x, weight, styles = last(noise((2, 16, 16, 16))), noise((16, 16, 3, 3)), noise((2, 16))

    linear = functools.partial(stylegan2.modulated_conv2d, x, weight, demodulate=False)
    assert error(torch.func.jvp(linear, (styles,), (styles,))[1], linear(styles)) < 1e-5


def test_autocast_is_left_to_pytorch():
    x, weight = last(noise((2, 16, 16, 16))), noise((16, 16, 3, 3)).requires_grad_()
    with torch.autocast("cpu"):
        got, expected = (ops.conv2d(ops.conv2d(x, weight), weight).float().sum() for ops in (conv2d_gradfix, F))
    assert torch.equal(*(torch.autograd.grad(loss, weight, retain_graph=True)[0] for loss in (got, expected)))


def test_bfloat16_is_rounded_once():
    x, weight = last(noise((2, 19, 16, 16))).bfloat16(), noise((21, 19, 3, 3))
    x[0, 0, 0, 0] = torch.nan
    expected = winograd.convolve(x.float(), weight, 1).bfloat16()
    torch.testing.assert_close(winograd.convolve(x, weight, 1), expected, rtol=0, atol=0, equal_nan=True)


def wide_networks(family):
    """The conformance networks are too narrow for these kernels."""
    sizes = {"img_resolution": 32, "img_channels": 3, "channel_base": 1024, "channel_max": 24}
    extra = {"num_layers": 4} if family is stylegan3 else {}
    G, D = family.Generator(8, 0, 8, **sizes, **extra), Discriminator(0, **sizes)
    with torch.no_grad():
        for name, parameter in [*G.named_parameters(), *D.named_parameters()]:
            if name.endswith(("bias", "noise_strength")):
                parameter.add_(torch.randn_like(parameter) / 4)
    return G, D


@pytest.mark.parametrize("family", [stylegan2, stylegan3])
def test_whole_generators_draw_what_the_portable_path_does(family, monkeypatch):
    G, z = wide_networks(family)[0].requires_grad_(False), torch.randn(4, 8)
    with operators_run() as ran:
        got = G(z, None, noise_mode="const")
    monkeypatch.setenv("STYLEGAN_KERNELS", "portable")
    assert error(got, G.double()(z.double(), None, noise_mode="const")) < 1e-5
    assert "stylegan::convolve" in ran


@pytest.mark.parametrize("phase", ["Gmain", "Greg", "Dmain", "Dreg"])
@pytest.mark.parametrize("family", [stylegan2, stylegan3])
def test_whole_phases_give_the_portable_gradients(family, phase, monkeypatch):
    def gradients(path):
        monkeypatch.setenv("STYLEGAN_KERNELS", path)
        torch.manual_seed(0)
        G, D = (network.double() for network in wide_networks(family))
        loss = StyleGAN2Loss("cpu", G, D, pl_weight=2, pl_no_weight_grad=True)
        labels = torch.zeros(4, 0)
        loss.accumulate_gradients(phase, noise((4, 3, 32, 32)).double(), labels, noise((4, 8)).double(), labels, 1, 0)
        return {name: p.grad for name, p in (G if phase[0] == "G" else D).named_parameters() if p.grad is not None}

    with operators_run() as ran:
        native = gradients("native")
    portable = gradients("portable")
    assert "stylegan::weight_gradient" in ran
    assert native.keys() == portable.keys()
    assert max(error(native[name], portable[name]) for name in portable) < 1e-6
