"""Shortcuts in how the networks compute. They give the plain results, and step aside when they could be seen."""

import functools

import pytest
import torch
from conformance import error
from helpers import operators_run
from test_winograd import wide_networks
from torch.nn.modules.module import register_module_forward_hook
from torch.utils.checkpoint import checkpoint
from twins import noise

import stylegan
from stylegan.augment import geometry
from stylegan.networks import _chains, stylegan2, stylegan3
from stylegan.networks.discriminator import Discriminator
from torch_utils._optimisations import switched_off
from training.augment import AugmentPipe
from training.loss import StyleGAN2Loss

families = pytest.mark.parametrize("family", [stylegan2, stylegan3])


def generator(family, clamp=1.5):
    """Its clamp is so low that many values reach it, and each layer has a style that is zero."""
    G = wide_networks(family)[0].double()
    for layer in G.modules():
        if hasattr(layer, "conv_clamp"):
            layer.conv_clamp = clamp
            layer.affine.weight.data[1] = layer.affine.bias.data[1] = 0
    return G


def results(G, second_order=False, **options):
    """The images, the running averages, and the parameters' gradients."""
    torch.manual_seed(1)
    ws = G.mapping(noise((3, 8)).double(), None)
    images = G.synthesis(ws, **options)
    loss = (images * noise(images.shape, 2)).sum()
    if second_order:
        loss = loss + torch.autograd.grad(loss, ws, create_graph=True)[0].square().sum()
    return [images, *(buffer.clone() for buffer in G.buffers()), *torch.autograd.grad(loss, list(G.parameters()))]


@families
@pytest.mark.parametrize("second_order", [False, True])
def test_fused_layers_give_the_plain_results(family, second_order):
    with operators_run() as ran:
        got = results(generator_from_seed(family), second_order, update_emas=True)
    with switched_off("fusion"):
        expected = results(generator_from_seed(family), second_order, update_emas=True)
    assert max(map(error, got, expected)) < 1e-9
    fused = "modulate_gradient_from_output" if family is stylegan2 else "filtered_lrelu_gradient"
    assert second_order or f"stylegan::{fused}" in ran


def generator_from_seed(family):
    torch.manual_seed(0)
    return generator(family)


@families
def test_padded_widths_change_nothing(family, monkeypatch):
    expected = results(generator_from_seed(family), update_emas=True)
    monkeypatch.setattr(_chains, "padded_width", lambda channels, x: channels + 5)
    assert max(map(error, results(generator_from_seed(family), update_emas=True), expected)) < 1e-9


@families
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_half_precision_gradients_are_as_good_as_the_plain_ones(family, precision):
    """Over several networks, since a few values that are rounded across a kink decide the error of each."""

    def gradient(G):
        return torch.cat([part.flatten() for part in results(G)[-len(list(G.parameters())) :]])

    fused = plain = 0
    for seed in range(6):
        torch.manual_seed(seed)
        G = generator(family, clamp=256).float()
        exact = gradient(G)
        with stylegan.use_precision(precision):
            fused += (gradient(G) - exact).norm() / exact.norm()
            with switched_off("fusion"):
                plain += (gradient(G) - exact).norm() / exact.norm()
    assert 0 < fused < 1.5 * plain


@pytest.mark.parametrize(("family", "layers", "plainly"), [(stylegan2, 3, 7), (stylegan3, 1, 3)])
def test_the_backward_pass_keeps_one_feature_map_a_layer(family, layers, plainly):
    """Counted by how many more there are when the network has one more block, or one more layer."""

    def feature_maps(depth):
        sizes = (
            {"img_resolution": 16 << depth} if family is stylegan2 else {"img_resolution": 32, "num_layers": 5 + depth}
        )
        G, kept = family.Generator(8, 0, 8, img_channels=3, channel_max=16, **sizes), {}

        def note(tensor):
            is_large = tensor.is_floating_point() and tensor.untyped_storage().nbytes() >= 3 * 16 * 4 * 4 * 4
            if is_large and tensor.ndim > 2 and len(tensor) == 3 and 16 in (tensor.shape[1], tensor.shape[-1]):
                kept[tensor.untyped_storage().data_ptr()] = tensor
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            G(torch.randn(3, 8), None, noise_mode="none")
        return len(kept)

    assert feature_maps(1) - feature_maps(0) == layers
    with switched_off("fusion"):
        assert feature_maps(1) - feature_maps(0) == plainly


def inner_layer(G):
    return G.synthesis.b16.conv0 if hasattr(G.synthesis, "b16") else getattr(G.synthesis, G.synthesis.layer_names[2])


@families
@pytest.mark.parametrize("way", ["hook", "global hook", "own forward", "forward of the class"])
def test_whoever_watches_a_layer_sees_its_true_output(family, way, monkeypatch, request):
    G, seen = generator(family), []
    layer, forward = inner_layer(G), family.SynthesisLayer.forward

    def note(module, inputs, output):
        if module is layer:
            seen.append((inputs, output))

    def noting(module, *inputs, **options):
        note(module, inputs, output := forward(module, *inputs, **options))
        return output

    if way.endswith("hook"):
        register = layer.register_forward_hook if way == "hook" else register_module_forward_hook
        request.addfinalizer(register(note).remove)
    elif way == "own forward":
        layer.forward = functools.partial(noting, layer)
    else:
        monkeypatch.setattr(family.SynthesisLayer, "forward", noting)
    G(noise((3, 8)).double(), None, noise_mode="const")
    ((inputs, output),) = seen
    monkeypatch.setenv("STYLEGAN_KERNELS", "portable")
    assert error(output, forward(layer, *inputs, noise_mode="const")) < 1e-9


@pytest.mark.parametrize(("batch", "group", "passes"), [(8, 4, 1), (6, 2, 1), (6, 4, 2), (2, 4, 2), (4, None, 2)])
def test_fakes_and_reals_share_a_pass_only_if_their_groups_stay(batch, group, passes, monkeypatch):
    def gradients():
        torch.manual_seed(0)
        G = stylegan2.Generator(8, 3, 8, 16, 3, channel_max=8).double()
        D = Discriminator(3, 16, 3, channel_max=8, epilogue_kwargs={"mbstd_group_size": group}).double()
        loss = StyleGAN2Loss("cpu", G, D, AugmentPipe(xint=1, brightness=1))
        reals, z, labels = noise((batch, 3, 16, 16)).double(), noise((batch, 8)).double(), torch.eye(3).repeat(3, 1)
        loss.accumulate_gradients("Dmain", reals, labels[:batch], z, labels[1 : batch + 1], 1, 0)
        return [parameter.grad for parameter in D.parameters()]

    with switched_off("joint_passes"):
        expected = gradients()
    calls, score = [], StyleGAN2Loss._score
    monkeypatch.setattr(StyleGAN2Loss, "_score", lambda *given, **named: calls.append(1) or score(*given, **named))
    assert max(map(error, gradients(), expected)) < 1e-9
    assert max(len(calls), 1) == passes


def test_augmenting_in_turns_changes_nothing(monkeypatch):
    def warped():
        torch.manual_seed(0)
        return AugmentPipe(rotate=1, scale=1)(noise((5, 3, 16, 16)))

    expected = warped()
    monkeypatch.setattr(geometry, "_MOST_FINE_SAMPLES", 1)
    assert torch.equal(warped(), expected)


@families
def test_large_styles_survive_autocast_and_half_precision_weights(family):
    G, z = generator(family, clamp=256).float(), noise((3, 8))
    for layer in G.modules():
        if isinstance(layer, family.SynthesisLayer) and not getattr(layer, "is_torgb", False):
            layer.affine.bias.data += 30 if family is stylegan3 else 3
    expected = G(z, None, noise_mode="const")
    with torch.autocast("cpu", torch.float16):
        assert error(G(z, None, noise_mode="const"), expected) < 0.03
    assert error(G.half()(z, None, noise_mode="const"), expected) < 0.03


def test_path_length_works_through_gradient_checkpointing():
    def gradients(checkpointed):
        G = generator_from_seed(stylegan2)
        if checkpointed:
            G.synthesis.b16.forward = functools.partial(checkpoint, G.synthesis.b16.forward, use_reentrant=False)
        loss = StyleGAN2Loss("cpu", G, None, pl_weight=2)
        loss.accumulate_gradients("Greg", None, None, noise((4, 8)).double(), torch.zeros(4, 0), 1, 0)
        return [parameter.grad for parameter in G.parameters() if parameter.grad is not None]

    assert max(map(error, gradients(True), gradients(False))) < 1e-9
