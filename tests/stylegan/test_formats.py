"""Other projects' files, and ours for them."""

import argparse
import io
import pickle
import re
import sys
import types

import numpy as np
import pytest
import torch
from conformance import SNAPSHOTS, error, from_pixels, read, snapshot, table, tensors, under
from helpers import fail, pixels_of, succeed

import legacy
import stylegan
from dnnlib.errors import InputError
from stylegan.formats import published, rosinality
from stylegan.formats.snapshot import NETWORKS, read_snapshot
from training import networks_stylegan3

INDEX = table("networks/index.json")
FOREIGN = INDEX["tensorflow"] | INDEX["other_formats"]


def copy_of(name, folder):
    file = (FOREIGN | SNAPSHOTS)[name]["file"]
    (folder / file).write_bytes(read(f"networks/{file}"))
    return folder / file


def saved(contents, path, **options):
    torch.save(contents, path, **options)
    return path


def outputs(contents):
    G, D = contents["G_ema"], contents["D"]
    z = torch.randn(4, G.z_dim, generator=torch.Generator().manual_seed(0))
    c = torch.eye(1, G.c_dim).repeat(4, 1)
    images = G(z, c, truncation_psi=0.7, noise_mode="const")
    return images, contents["G"](z, c, noise_mode="const"), D(images, c)


def as_mmgeneration(contents, config=None):
    """A StyleGAN3 as MMGeneration stores it."""
    state = {
        f"generator_ema.{k}".replace(".mapping.", ".style_mapping."): v
        for k, v in contents["G_ema"].state_dict().items()
    }
    return {"state_dict": state, "meta": {"config": config} if config else {}}


@pytest.mark.parametrize("name", FOREIGN)
def test_foreign_files_give_their_projects_results(name, tmp_path):
    entry, data = FOREIGN[name], tensors(f"networks/{name}.safetensors")
    contents = read_snapshot(copy_of(name, tmp_path), channel_order="rgb")
    G, D, z, c = contents["G_ema"], contents["D"], data["z"], data.get("c", torch.zeros(2, 0))
    if "w_mean" in data:
        assert error(G.mapping.w_avg, data["w_mean"].flatten()) < 0.1
        G.mapping.w_avg.copy_(data["w_mean"].flatten())
    got = {
        "img_const": G(z, c, noise_mode="const"),
        "img_none": G(z[:1], c[:1], noise_mode="none"),
        "img_psi": G(z[:1], c[:1], entry.get("psi", 1), noise_mode="const"),
        "img_psi_cutoff": G(z[:1], c[:1], entry.get("psi", 1), entry.get("cutoff"), noise_mode="const"),
        "img_G": contents["G"](z[:1], c[:1], noise_mode="const"),
        "d_logits": D(from_pixels(data["d_img"]), data.get("d_c")),
    }
    assert {"img_const", "img_G", "d_logits"} <= data.keys()
    for key in got.keys() & data.keys():
        assert error(got[key], data[key]) < (5e-5 if entry["config"] == "stylegan2" else 2e-4), key
    for key, network in (("G_ema", G), ("D", D)):
        if converted := under(f"converted.{key}.", data):
            torch.testing.assert_close(dict(network.state_dict()), converted)


@pytest.mark.parametrize("name", INDEX["tensorflow"])
def test_tensorflow_pickles_on_the_command_line(name, tmp_path):
    spec = FOREIGN[name]["commands"]["png"]
    succeed("convert", "--source", copy_of(name, tmp_path), "--dest", tmp_path / "b.pkl")
    succeed("generate", f"--network={tmp_path / 'b.pkl'}", f"--outdir={tmp_path}", "--device=cpu", *spec["args"])
    got = np.stack([pixels_of(tmp_path / file) for file in spec["files"]]).astype(int)
    assert np.abs(got - tensors(f"networks/{name}.safetensors")["png"].numpy()).max() <= 1


def rewritten_tensorflow_pickle(change, monkeypatch):
    module = types.ModuleType("dnnlib.tflib.network")
    module.Network = type("Network", (), {"__module__": module.__name__})
    monkeypatch.setitem(sys.modules, "dnnlib.tflib", types.ModuleType("dnnlib.tflib"))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    networks = pickle.loads(read("networks/tf_stylegan2.pkl"))
    for network in networks:
        change(network)
    return io.BytesIO(pickle.dumps(networks))


@pytest.mark.filterwarnings("ignore:numpy.core")
def test_diffaugments_pickles_leave_the_width_to_the_shapes(monkeypatch, tmp_path):
    def change(network):
        del network.static_kwargs["fmap_base"]
        network.static_kwargs["impl"] = "cuda"

    expected = outputs(read_snapshot(copy_of("tf_stylegan2", tmp_path)))
    torch.testing.assert_close(
        outputs(legacy.load_network_pkl(rewritten_tensorflow_pickle(change, monkeypatch))), expected
    )
    with pytest.raises(InputError, match="options that we do not know: attention"):
        read_snapshot(rewritten_tensorflow_pickle(lambda n: n.static_kwargs.update(attention=1), monkeypatch))
    with pytest.raises(InputError, match="from the first StyleGAN"):
        read_snapshot(rewritten_tensorflow_pickle(lambda n: setattr(n, "version", 3), monkeypatch))


@pytest.mark.parametrize("suffix", [".pkl", ".safetensors"])
@pytest.mark.parametrize("name", SNAPSHOTS | FOREIGN)
def test_exports_read_back_identically(name, suffix, tmp_path):
    source, dest = copy_of(name, tmp_path), tmp_path / f"export{suffix}"
    succeed("export", f"--network={source}", f"--dest={dest}")
    before, after = read_snapshot(source), read_snapshot(dest)
    data = before["training_set_kwargs"]
    assert after["training_set_kwargs"] == (data and data | {"path": "(withheld)"})
    for key in (*NETWORKS, "augment_pipe"):
        if before[key] is not None:
            torch.testing.assert_close(after[key].state_dict(), before[key].state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(outputs(after), outputs(before), atol=0, rtol=0)


def test_safetensors_keep_edits_and_class_names(tmp_path):
    contents = snapshot("sg2ada_cond_orig")
    contents["G_ema"].class_names, contents["G_ema"].synthesis.b8.conv1.use_noise = list("abcde"), False
    stylegan.export(tmp_path / "a.safetensors", contents["G_ema"])
    G = stylegan.load(tmp_path / "a.safetensors")
    assert (G.class_names, G.synthesis.b8.conv1.use_noise) == (list("abcde"), False)


def test_an_export_for_rosinality_has_the_names_shapes_and_values_of_its_own(tmp_path):
    source = copy_of("rosinality", tmp_path)
    succeed("export", f"--network={source}", f"--dest={tmp_path / 'b.pt'}")
    theirs, ours = torch.load(source, weights_only=False), torch.load(tmp_path / "b.pt", weights_only=True)
    for key in ("g", "d", "g_ema"):
        torch.testing.assert_close(ours[key], dict(theirs[key]), atol=0, rtol=0)


@pytest.mark.parametrize("zipped", [True, False])
def test_rosinalitys_format_reads_back(zipped, tmp_path):
    contents = snapshot("sg2_rgb")
    checkpoint = rosinality.checkpoint_of(contents) | {"args": argparse.Namespace(size=32, path=tmp_path)}
    again = read_snapshot(saved(checkpoint, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped))
    for key in ("G_ema", "D"):
        torch.testing.assert_close(again[key].state_dict(), contents[key].state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("name", "dest", "message"),
    [
        ("sg3t_rgb", "b.pt", "no generator other than StyleGAN2's"),
        ("sg2ada_cond_orig", "b.pt", "no generator with classes"),
        ("sg2_gray_resnet", "b.pt", "no generator with 1 channels"),
        ("sg2_rgb", "b.h5", "Use one of .pkl, .safetensors, .pt"),
    ],
)
def test_an_impossible_export_writes_nothing(name, dest, message, tmp_path):
    assert message in fail("export", f"--network={copy_of(name, tmp_path)}", f"--dest={tmp_path / dest}")
    assert len(list(tmp_path.iterdir())) == 1


def test_a_lone_generator_exports_with_a_stand_in_that_is_never_trained_from(tmp_path):
    source = saved({"g_ema": rosinality.checkpoint_of(snapshot("sg2_rgb"))["g_ema"]}, tmp_path / "a.pt")
    assert "no discriminator" in succeed("export", f"--network={source}", f"--dest={tmp_path / 'b.pkl'}")
    stored = pickle.loads((tmp_path / "b.pkl").read_bytes())
    assert all(isinstance(stored[key], torch.nn.Module) for key in NETWORKS)  # As the reference demands.
    assert read_snapshot(tmp_path / "b.pkl")["D"] is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.update({"attention.weight": torch.ones(1)}), "also holds attention.weight"),
        (lambda state: state.pop("convs.1.activate.bias"), "has no convs.1.activate.bias"),
        (lambda state: state.update({"input.input": torch.ones(1, 12, 4, 6)}), r"const of shape \[12, 4, 6\]"),
        (lambda state: state["convs.0.conv.blur.kernel"].fill_(1), "another filter"),
    ],
)
def test_forks_of_rosinality_are_refused_by_name(change, message, tmp_path):
    checkpoint = rosinality.checkpoint_of(snapshot("sg2_rgb"))
    change(checkpoint["g_ema"])
    with pytest.raises(InputError, match=message):
        stylegan.load(saved(checkpoint, tmp_path / "a.pt"))


def test_a_forks_discriminator_does_not_stand_in_the_way_of_sampling(tmp_path):
    checkpoint = rosinality.checkpoint_of(snapshot("sg2_rgb"))
    checkpoint["d"]["attention.weight"] = torch.ones(1)
    assert stylegan.load(saved(checkpoint, tmp_path / "a.pt")).img_resolution == 32
    with pytest.raises(InputError, match="its Discriminator also holds attention"):
        read_snapshot(tmp_path / "a.pt")


def test_mmgenerations_colours_are_exchanged_in_both_networks(tmp_path):
    path = copy_of("mmgen_stylegan2", tmp_path)
    assert "--channel-order=rgb" in succeed("info", path)
    (stored, _, stored_logits), (images, _, logits) = (
        outputs(read_snapshot(path, channel_order=o)) for o in ("rgb", "auto")
    )
    torch.testing.assert_close((images, logits), (stored.flip(1), stored_logits))


@pytest.mark.parametrize(
    ("config", "flags", "exchanged"),
    [
        (None, [], True),
        (None, ["--channel-order=rgb"], False),
        ("model = dict(generator=dict(rgb2bgr=True))", [], False),
        ("model = dict(generator=dict(rgb2bgr=True))", ["--channel-order=bgr"], True),
        ("data = dict(train=dict(pipeline=[dict(type='Normalize', to_rgb=True)]))", [], False),
        ("data = dict(train=dict(pipeline=[dict(to_rgb=False)]), val=dict(pipeline=[dict(to_rgb=True)]))", [], True),
    ],
)
def test_the_channel_order_follows_the_config_unless_it_is_given(config, flags, exchanged, tmp_path):
    contents = snapshot("sg3r_rgb")
    source = saved(as_mmgeneration(contents, config), tmp_path / "a.pth")
    succeed("export", f"--network={source}", f"--dest={tmp_path / 'b.pkl'}", *flags)
    got, expected = (
        list(G.synthesis.children())[-1].weight for G in (stylegan.load(tmp_path / "b.pkl"), contents["G_ema"])
    )
    assert torch.equal(got, expected.flip(0) if exchanged else expected)


@pytest.mark.parametrize(("side", "base", "most"), [(256, 16384, 512), (1024, 32768, 512), (1024, 65536, 1024)])
def test_stylegan3s_width_is_recovered_from_its_layers(side, base, most):
    from stylegan.formats.mmgeneration import _band_widths

    with torch.device("meta"):
        names = networks_stylegan3.SynthesisNetwork(8, side, 3, base, most).layer_names
    widths = [int(name.rpartition("_")[2]) for name in names[:-1]]
    assert _band_widths(widths, side) == {"channel_base": base, "channel_max": most}


def test_a_published_name_is_fetched_with_a_word_on_its_licence(server, monkeypatch, tmp_path):
    name = "stylegan3-t-ffhqu-256x256"
    assert published.resolve(f"{name}.pkl").endswith(f"/nvidia/research/stylegan3/versions/1/files/{name}.pkl")
    monkeypatch.setitem(published.PUBLISHED, name, f"{server.root}/a.pkl")
    server.files = {"a.pkl": read("networks/sg3t_rgb.pkl")}
    output = succeed("info", name)
    assert "NVIDIA's own licence" in output
    assert re.search(r"Generator: +stylegan3-t.*32 px, RGB, no classes.*--resume=" + name, output, re.DOTALL)
    assert "Did you mean the published ffhq256?" in fail("export", "--network=ffhq-256", f"--dest={tmp_path / 'a.pkl'}")
