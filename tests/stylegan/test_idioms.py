"""The generators as ordinary PyTorch modules."""

import copy
import functools
import threading

import numpy as np
import pytest
import torch
from conformance import error
from helpers import pixels_of
from torch import func
from torch.nn.modules.module import register_module_full_backward_pre_hook

import stylegan
from dnnlib.errors import UserError
from stylegan.augment import AugmentPipe
from stylegan.networks import stylegan2, stylegan3
from stylegan.networks.discriminator import Discriminator

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # From inside `torch.func.jvp`.

Z = torch.randn(3, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(params=["stylegan2", "stylegan3"])
def G(request):
    """Wide enough for every native kernel to take part."""
    depth = {"num_layers": 3} if request.param == "stylegan3" else {}
    module = stylegan3 if depth else stylegan2
    return module.Generator(8, 0, 8, 16, 3, channel_base=512, channel_max=24, **depth).eval().requires_grad_(False)


def test_labels_can_be_left_out_unless_there_are_classes(G):
    assert torch.equal(G(Z, noise_mode="const"), G(Z, torch.zeros(3, 0), noise_mode="const"))
    with pytest.raises(ValueError, match=r"needs c, a tensor of shape \[N, 2\]"):
        stylegan2.Generator(8, 2, 8, 8, 3, channel_max=4)(Z)


def last_stage(G):
    return [*G.synthesis.children()][-1]


def test_a_compiled_layer_is_not_bypassed(G):
    graphs = []
    last_stage(G).compile(backend=lambda graph, _: graphs.append(graph) or graph)
    G(Z)
    assert graphs


@pytest.mark.filterwarnings("ignore:For backward hooks to be called")
def test_a_global_backward_hook_sees_every_layer(G):
    seen = set()
    with register_module_full_backward_pre_hook(lambda module, _: seen.add(module)):
        G(Z.clone().requires_grad_()).sum().backward()
    assert last_stage(G) in seen


def test_large_images_and_hooked_features_can_be_resized():
    G = stylegan2.Generator(8, 0, 8, 128, 8, channel_base=2048, channel_max=16, architecture="orig")
    seen = [G.requires_grad_(False)(Z)]
    last_stage(G).register_forward_hook(lambda *arguments: seen.append(arguments[-1][0]))
    G(Z)
    assert [x.nbytes > 2**20 and x.untyped_storage().resizable() for x in seen] == [True, True]


def test_function_transforms_agree_with_autograd_on_the_native_kernels(G):
    def colours(z):
        return G(z, noise_mode="const")[:, :, 3:6, 5].mean(2)

    z, tangent = Z[:1], Z[1:2]
    jacobian = torch.autograd.functional.jacobian(colours, z)[0, :, 0]
    assert error(func.jacrev(colours)(z)[0, :, 0], jacobian) < 1e-4
    assert error(func.grad(lambda z: colours(z).sum())(z)[0], jacobian.sum(0)) < 1e-4
    assert error(func.jvp(colours, (z,), (tangent,))[1][0], jacobian @ tangent[0]) < 1e-4
    assert error(func.vmap(colours)(Z[:, None])[:, 0], colours(Z)) < 1e-4


def test_per_sample_gradients_go_through_augmentation_and_the_discriminator():
    D, pipe = Discriminator(0, 8, 3, channel_max=24), AugmentPipe(scale=1, hue=1)
    images = torch.rand(2, 3, 8, 8)

    def score(weights, image):
        return func.functional_call(D, weights, image[None]).sum()

    got = func.vmap(func.grad(score), (None, 0))(dict(D.named_parameters()), images)["b8.conv0.weight"]
    assert error(got[1], torch.autograd.grad(D(images[1:]).sum(), D.b8.conv0.weight)[0]) < 1e-4
    augmented = functools.partial(pipe, debug_percentile=0.7)
    (expected,) = torch.autograd.grad(augmented(images.requires_grad_()).square().sum(), images)
    assert error(func.grad(lambda x: augmented(x).square().sum())(images), expected) < 1e-4


@pytest.mark.slow
def test_compile_and_autocast(G):
    draw = functools.partial(G, noise_mode="const")
    assert error(torch.compile(draw, backend="aot_eager")(Z), draw(Z)) < 1e-5
    with torch.autocast("cpu", torch.bfloat16):
        rough = draw(Z)
    assert rough.dtype == torch.float32
    assert 0 < error(rough, draw(Z)) < 0.05


@pytest.mark.skipif(not hasattr(torch.compiler, "is_exporting"), reason="older releases cannot trace the networks")
def test_an_exported_program_needs_only_pytorch(G):
    program = torch.export.export(G, (Z,), {"noise_mode": "const"})
    assert "ops.stylegan" not in program.graph_module.code
    assert error(program.module()(-Z, noise_mode="const"), G(-Z, noise_mode="const")) < 1e-4


class ForkedInput(stylegan3.SynthesisInput):
    def forward(self, w):
        return super().forward(w)


@pytest.mark.parametrize("input_class", [stylegan3.SynthesisInput, ForkedInput])
def test_threads_can_share_a_generator_at_different_angles(input_class):
    G = stylegan3.Generator(8, 0, 8, 16, 3, channel_max=4, num_layers=3).eval()
    G.synthesis.input.__class__ = input_class
    expected = {angle: next(stylegan.generate(G, [0], rotate=angle)) for angle in (0, 90)}
    assert not np.array_equal(expected[0], expected[90])
    before, got, both_are_inside = copy.deepcopy(G.state_dict()), {}, threading.Barrier(2, timeout=60)

    def meet(*_):
        both_are_inside.wait()

    G.synthesis.input.register_forward_pre_hook(meet)

    def draw(angle):
        (got[angle],) = stylegan.generate(G, [0], rotate=angle)

    threads = [threading.Thread(target=draw, args=(angle,)) for angle in expected]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert all(np.array_equal(got[angle], expected[angle]) for angle in expected)
    torch.testing.assert_close(G.state_dict(), before, atol=0, rtol=0)


def test_save_image_takes_a_plain_grey_array_and_names_what_it_cannot_save(tmp_path):
    grey = np.arange(6, dtype=np.uint8).reshape(2, 3)
    stylegan.save_image(grey, tmp_path / "a.png")
    assert np.array_equal(pixels_of(tmp_path / "a.png")[:, :, 0], grey)
    for wrong, message in ((np.zeros((1, 2, 2, 3), np.uint8), "stylegan.tile"), (np.zeros((2, 2, 3)), "must be uint8")):
        with pytest.raises(UserError, match=message):
            stylegan.save_image(wrong, tmp_path / "b.png")


def test_tile_takes_any_iterable(G):
    images = list(stylegan.generate(G, range(3)))
    expected = stylegan.tile(np.stack(images))
    for form in (images, tuple(images), stylegan.generate(G, range(3)), torch.from_numpy(np.stack(images))):
        assert np.array_equal(stylegan.tile(form), expected)
    for wrong, message in (([], "one or more"), (images[0], "one or more"), ([images[0], expected], "one shape")):
        with pytest.raises(UserError, match=message):
            stylegan.tile(wrong)
