import numpy as np
import pytest
import torch
from conformance import SNAPSHOTS, error, from_pixels, snapshot, table, tensors, under

import stylegan
from stylegan.networks.discriminator import fitting_group
from training import networks, networks_stylegan2, networks_stylegan3

LAYERS = table("layers.json")


def entries(kind):
    names = ["{config}-{resolution}-{cbase}-{cmax}-{c_dim}".format(**entry) for entry in LAYERS[kind]]
    return pytest.mark.parametrize("entry", LAYERS[kind], ids=names)


def build(config, resolution, cbase=32768, cmax=512, c_dim=0, channels=3, device="meta", **_):
    shapes = {"c_dim": c_dim, "img_resolution": resolution, "img_channels": channels}
    module = networks_stylegan2 if config == "stylegan2" else networks_stylegan3
    radial = {"conv_kernel": 1, "use_radial_filters": True} if config == "stylegan3-r" else {}
    wide = 2 if radial else 1
    with torch.device(device):
        G = module.Generator(
            z_dim=512, w_dim=512, channel_base=cbase * wide, channel_max=cmax * wide, **shapes, **radial
        )
        return G, networks_stylegan2.Discriminator(channel_base=cbase, channel_max=cmax, **shapes)


def small(config, **options):
    return build(config, 16, cbase=128, cmax=8, device="cpu", **options)


every_config = pytest.mark.parametrize("config", ["stylegan2", "stylegan3-t", "stylegan3-r"])


@entries("layer_tables")
def test_stylegan3_layer_tables(entry):
    synthesis = build(**entry)[0].synthesis
    assert synthesis.layer_names == [row["name"] for row in entry["layers"]]
    for row in [{"name": "input", **entry["input"]}, *entry["layers"]]:
        for key in row.keys() - {"name"}:
            got = getattr(getattr(synthesis, row["name"]), key)
            np.testing.assert_allclose(got, row[key], rtol=1e-12, err_msg=f"{row['name']}.{key}")


@entries("tensors")
def test_tensor_names_shapes_and_order(entry):
    for name, network in zip("GD", build(**entry), strict=True):
        for kind, named in (("parameters", network.named_parameters()), ("buffers", network.named_buffers())):
            assert [(key, list(tensor.shape)) for key, tensor in named] == list(entry[name][kind].items())


@entries("totals")
def test_sizes_and_half_precision_layers(entry):
    G, D = build(**entry)
    assert G.num_ws == entry["num_ws"]
    for name, network, parent in (("G", G, G.synthesis), ("D", D, D)):
        assert sum(tensor.numel() for tensor in network.parameters()) == entry[name]["parameters"]
        assert sum(tensor.numel() for tensor in network.buffers()) == entry[name]["buffers"]
        assert [key for key, child in parent.named_children() if getattr(child, "use_fp16", False)] == entry[
            f"{name}_fp16"
        ]


@pytest.mark.parametrize("config", LAYERS["initial_values"])
def test_initial_values(config):
    state = torch.nn.ModuleDict(zip("GD", build(config, 64, c_dim=10, device="cpu"), strict=True)).state_dict()
    for name, (mean, std) in LAYERS["initial_values"][config].items():
        values = state[name]
        sampling_error = 5 * max(std, values.std(correction=0).item()) / values.numel() ** 0.5 + 1e-3
        assert values.mean().item() == pytest.approx(mean, abs=sampling_error), name
        assert values.std(correction=0).item() == pytest.approx(std, abs=sampling_error), name


@pytest.mark.parametrize("resolution", [32, 1024])
@pytest.mark.parametrize("config", ["stylegan3-t", "stylegan3-r"])
def test_designed_filters(config, resolution):
    expected = under(f"{config}_{resolution}/", tensors("filters.safetensors"))
    designed = {name: taps for name, taps in build(config, resolution)[0].synthesis.named_buffers() if "filter" in name}
    assert designed.keys() == expected.keys()
    assert max(error(designed[name], expected[name]) for name in expected) < 1e-6


def traced(network, expected, stride, *args, **kwargs):
    """The network's output, and the errors of the submodules whose outputs are known."""
    errors = {}
    for name in expected:

        def compare(_module, _inputs, output, name=name):
            output = (output[0] if isinstance(output, tuple) else output)[:1, :2]
            wide = output.ndim == 4 and output.shape[-1] > 8
            got = output[..., ::stride, ::stride] if wide else output
            errors.setdefault(name, error(got.reshape(expected[name].shape), expected[name]))

        network.get_submodule(name).register_forward_hook(compare)
    output = network(*args, **kwargs)
    assert errors.keys() == expected.keys()
    return output, errors


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_generator_matches_the_reference(name, kernel_path):
    entry, data, contents = SNAPSHOTS[name], tensors(f"networks/{name}.safetensors"), snapshot(name)
    G, z, c, psi, cutoff = contents["G_ema"], data["z"], data["c"], entry["psi"], entry["cutoff"]
    limit = 5e-5 if entry["config"] == "stylegan2" else 2e-4
    assert error(G.mapping(z, c), data["ws"]) < 1e-5
    assert error(G.mapping(z, c, psi), data["ws_psi"]) < 1e-5
    assert error(G.mapping(z, c, psi, cutoff), data["ws_psi_cutoff"]) < 1e-5

    image, errors = traced(G, under("trace.G_ema.", data), entry["trace_stride"], z, c, noise_mode="const")
    assert max(errors.values()) < limit, errors
    assert image.is_contiguous()
    images = {
        "img_const": image,
        "img_none": G(z[:1], c[:1], noise_mode="none"),
        "img_psi_cutoff": G(z[:1], c[:1], psi, cutoff, noise_mode="const"),
        "img_mixed": G.synthesis(data["ws_mixed"], noise_mode="const"),
        "img_G": contents["G"](z[:1], c[:1], noise_mode="const"),
    }
    for motion, transform in under("transform_", data).items():
        G.synthesis.input.transform.copy_(transform)
        images[f"img_{motion}"] = G(z[:1], c[:1])
    assert images.keys() == {key for key in data if key.startswith("img_")}
    for key, image in images.items():
        assert error(image, data[key]) < limit, key


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_discriminator_matches_the_reference(name, kernel_path):
    data, D = tensors(f"networks/{name}.safetensors"), snapshot(name)["D"]
    images, c = from_pixels(data["d_img"]), data["d_c"]
    logits, errors = traced(D, under("trace.D.", data), SNAPSHOTS[name]["trace_stride"], images, c)
    assert max(errors.values()) < 5e-5, errors
    assert error(logits, data["d_logits"]) < 5e-5
    assert error(D(images[:2], c[:2]), data["d_logits_first2"]) < 5e-5


@pytest.mark.parametrize(
    ("precision", "dtype", "limit"), [("fp16", torch.float16, 0.02), ("bf16", torch.bfloat16, 0.15)]
)
@pytest.mark.parametrize("name", ["sg2_rgb", "sg3t_rgb"])
def test_half_precision_stays_close(name, precision, dtype, limit):
    data, contents = tensors(f"networks/{name}.safetensors"), snapshot(name)
    G, seen = contents["G_ema"], []
    last = list(G.synthesis.children())[-1]
    last.register_forward_hook(lambda _m, _i, output: seen.append(output[0].dtype))
    with stylegan.use_precision(precision):
        image = G(data["z"], None, noise_mode="const")
        exact = G(data["z"], None, noise_mode="const", force_fp32=True)
        logits = contents["D"](from_pixels(data["d_img"]), None)
    assert seen == [dtype, torch.float32]
    assert image.dtype == logits.dtype == torch.float32
    assert error(exact, data["img_const"]) < 2e-4 < error(image, data["img_const"]) < limit
    assert error(logits, data["d_logits"]) < limit


def test_half_precision_survives_large_styles_and_weights():
    x, weight, styles = 200 * torch.rand(2, 64, 4, 4), 50 * torch.rand(8, 64, 3, 3), 1000 * torch.rand(2, 64)
    expected = networks_stylegan2.modulated_conv2d(x, weight, styles)
    assert error(networks_stylegan2.modulated_conv2d(x.half(), weight, styles), expected) < 5e-3


@every_config
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_any_batch_and_channel_count(config, channels):
    G, D = small(config, channels=channels, c_dim=3)
    for batch in (1, 5, 10):
        c = torch.eye(3)[torch.arange(batch) % 3]
        images = G(torch.randn(batch, 512, dtype=torch.float64), c)
        assert (images.shape, images.dtype) == ((batch, channels, 16, 16), torch.float32)
        assert D(images, c).shape == (batch, 1)


def test_minibatch_groups_divide_the_batch_and_hold_more_than_one_image():
    assert [fitting_group(4, batch) for batch in (1, 2, 3, 4, 5, 6, 8, 10, 25)] == [1, 2, 3, 4, 5, 3, 4, 2, 5]
    assert (fitting_group(None, 6), fitting_group(1, 6)) == (6, 1)


def test_edits_take_effect_and_gradients_reach_the_noise():
    G, z = snapshot("sg2_rgb")["G_ema"], torch.randn(1, 32)
    layer = G.synthesis.b8.conv1
    before = G(z, None, noise_mode="const")
    layer.noise_const.requires_grad_()
    G(z, None, noise_mode="const").sum().backward()
    assert layer.noise_const.grad.any()
    layer.use_noise = False
    assert not torch.equal(G(z, None, noise_mode="const"), before)


def test_frozen_layers_are_counted_singly():
    D = networks_stylegan2.Discriminator(0, 16, 3, channel_max=4, block_kwargs={"freeze_layers": 5})
    frozen = [name.removesuffix(".weight") for name, _ in D.named_buffers() if name.endswith("weight")]
    assert frozen == ["b16.fromrgb", "b16.conv0", "b16.conv1", "b16.skip", "b8.conv0"]


def test_older_edition_has_its_own_defaults_and_moves_w_avg_in_training():
    G = networks.Generator(8, 0, 8, 16, 3, {"num_layers": 1}, {"channel_max": 4})
    D = networks.Discriminator(0, 16, 3, channel_max=4)
    assert (G.synthesis.b16.use_fp16, G.synthesis.b16.conv1.conv_clamp, G.mapping.w_avg_beta) == (False, None, 0.995)
    assert (D.b16.use_fp16, D.b16.conv0.conv_clamp) == (False, None)
    z = torch.randn(4, 8)
    G.mapping(z, None, skip_w_avg_update=True)
    G.eval()(z, None)
    assert not G.mapping.w_avg.any()
    w = G.train().mapping(z, None)[:, 0]
    torch.testing.assert_close(G.mapping.w_avg, 0.005 * w.mean(0))


def test_conditional_network_asks_for_its_label():
    with pytest.raises(ValueError, match=r"needs c, a tensor of shape \[N, 3\]"):
        small("stylegan2", c_dim=3)[0](torch.randn(1, 512), None)
