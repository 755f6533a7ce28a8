"""Reading other projects' model files, and exporting ours."""

import argparse
import io
import pickle
import re

import numpy as np
import other_formats
import pytest
import torch
from conformance import SNAPSHOTS, error, from_pixels, read, snapshot, table, tensors, under
from helpers import fail, model_file, pixels_of, succeed

import legacy
import stylegan
from dnnlib.errors import InputError
from stylegan.formats import published, rosinality
from stylegan.formats._architecture import _stylegan3_widths
from stylegan.formats.snapshot import NETWORKS, export_snapshot, read_snapshot
from training import networks_stylegan3

INDEX = table("networks/index.json")
ORIGINALS = {entry["file"]: entry for entry in (INDEX["tensorflow"] | INDEX["other_formats"]).values()}


def copy_of(name, folder):
    """Write one of `other_formats.FILES`, or one of the reference's snapshots, into `folder`."""
    if name in SNAPSHOTS:
        return model_file(folder, name)
    (folder / name).write_bytes(other_formats.file(name))
    return folder / name


def saved(contents, path, **options):
    torch.save(contents, path, **options)
    return path


def outputs(contents):
    G, D = contents["G_ema"], contents["D"]
    z = torch.randn(2, G.z_dim, generator=torch.Generator().manual_seed(0))
    c = torch.eye(1, G.c_dim).repeat(2, 1)
    images = G(z, c, truncation_psi=0.7, noise_mode="const")
    return images, contents["G"](z, c, noise_mode="const"), D(images, c)


def assert_gives_expected_outputs(contents, entry):
    data = tensors(f"networks/{entry['expected']}")
    G, D, z, c = contents["G_ema"], contents["D"], data["z"], data.get("c", torch.zeros(2, 0))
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


@pytest.mark.parametrize("name", other_formats.FILES)
def test_other_formats_give_the_results_of_the_snapshots_that_they_were_made_from(name, tmp_path):
    contents, origin = read_snapshot(copy_of(name, tmp_path), channel_order="rgb"), other_formats.FILES[name][0]
    expected = snapshot(origin)
    if name in ("rosinality.pt", "mmgen_stylegan2.pth"):  # These store no average of w, so the reader estimates it.
        for key in ("G", "G_ema"):
            mean = expected[key].mapping(torch.randn(8192, expected[key].z_dim), None)[:, 0].mean(0)
            assert error(contents[key].mapping.w_avg, mean) < 0.1
            contents[key].mapping.w_avg.copy_(expected[key].mapping.w_avg)
    assert_gives_expected_outputs(contents, SNAPSHOTS[origin])
    for key in NETWORKS:
        torch.testing.assert_close(contents[key].state_dict(), expected[key].state_dict())


def stored_tensors(stored):
    """Return the tensors in the contents of any of `other_formats.FILES`."""
    if isinstance(stored, dict):
        return {key: dict(stored[key]) for key in ("g", "d", "g_ema", "state_dict") if key in stored}
    if isinstance(stored, tuple):
        return list(map(stored_tensors, stored))
    return dict(stored.variables), {name: stored_tensors(part) for name, part in stored.components.items()}


@pytest.mark.filterwarnings("ignore:numpy.core")
@pytest.mark.parametrize("name", other_formats.FILES)
def test_larger_files_from_elsewhere_give_their_results_and_match_the_small_ones_in_layout(name):
    """These need `STYLEGAN_TEST_DATA`. They also check the writers in `other_formats`."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, symbol):
            return other_formats.Network if symbol == "Network" else super().find_class(module, symbol)

    file, data = read(f"networks/{name}"), tensors(f"networks/{ORIGINALS[name]['expected']}")
    contents = read_snapshot(io.BytesIO(file), channel_order="rgb")
    if "w_mean" in data:
        assert error(contents["G_ema"].mapping.w_avg, data["w_mean"].flatten()) < 0.1
        contents["G_ema"].mapping.w_avg.copy_(data["w_mean"].flatten())
    assert_gives_expected_outputs(contents, ORIGINALS[name])
    for key in ("G_ema", "D"):
        if converted := under(f"converted.{key}.", data):
            torch.testing.assert_close(dict(contents[key].state_dict()), converted)
    is_pickle = name.endswith(".pkl")
    stored = Unpickler(io.BytesIO(file)).load() if is_pickle else torch.load(io.BytesIO(file), weights_only=False)
    torch.testing.assert_close(stored_tensors(other_formats.FILES[name][1](contents)), stored_tensors(stored))


@pytest.mark.parametrize("name", ["tf_stylegan2.pkl", "tf_ada_cond.pkl"])
def test_tensorflow_pickles_on_the_command_line(name, tmp_path):
    origin = other_formats.FILES[name][0]
    spec = SNAPSHOTS[origin]["commands"]["png"]
    succeed("convert", "--source", copy_of(name, tmp_path), "--dest", tmp_path / "b.pkl")
    succeed("generate", f"--network={tmp_path / 'b.pkl'}", f"--outdir={tmp_path}", "--device=cpu", *spec["args"])
    got = np.stack([pixels_of(tmp_path / file) for file in spec["files"]]).astype(int)
    assert np.abs(got - tensors(f"networks/{origin}.safetensors")["png"].numpy()).max() <= 1


def rewritten_tensorflow_pickle(change):
    for network in (networks := other_formats.tensorflow_networks(snapshot("sg2_rgb"))):
        change(network)
    return io.BytesIO(other_formats.tensorflow_pickle(networks))


def test_diffaugments_pickles_leave_the_width_to_the_shapes():
    def change(network):
        del network.static_kwargs["fmap_base"]
        network.static_kwargs["impl"] = "cuda"

    assert_gives_expected_outputs(legacy.load_network_pkl(rewritten_tensorflow_pickle(change)), SNAPSHOTS["sg2_rgb"])
    with pytest.raises(InputError, match="options that we do not know: attention"):
        read_snapshot(rewritten_tensorflow_pickle(lambda n: n.static_kwargs.update(attention=1)))
    with pytest.raises(InputError, match="from the first StyleGAN"):
        read_snapshot(rewritten_tensorflow_pickle(lambda n: setattr(n, "version", 3)))


# The networks of the other snapshots are in these files too.
@pytest.mark.parametrize(
    "name", ["sg2_gray_resnet", "sg2ada_cond_orig", "sg3r_rgb", "sg3t_cond_gray", *other_formats.FILES]
)
@pytest.mark.long
def test_exports_read_back_identically(name, tmp_path):
    before = snapshot(name) if name in SNAPSHOTS else read_snapshot(copy_of(name, tmp_path))
    expected = outputs(before)
    for dest in (tmp_path / "export.pkl", tmp_path / "export.safetensors"):
        export_snapshot(dest, before)
        after = read_snapshot(dest)
        assert after["training_set_kwargs"] == before["training_set_kwargs"]
        assert_same_tensors(after, before)
        torch.testing.assert_close(outputs(after), expected, atol=0, rtol=0)


def assert_same_tensors(after, before):
    for key in (key for key in (*NETWORKS, "augment_pipe") if before[key] is not None):
        got, expected = after[key].state_dict(), before[key].state_dict()
        assert got.keys() == expected.keys()
        assert [name for name in got if got[name].dtype != expected[name].dtype] == []
        assert [name for name in got if not torch.equal(got[name], expected[name])] == []


@pytest.mark.parametrize("suffix", [".pkl", ".safetensors"])
def test_the_export_command_keeps_all_but_the_path_of_the_data(suffix, tmp_path):
    succeed("export", f"--network={copy_of('sg2ada_rgb', tmp_path)}", f"--dest={tmp_path / 'b'}{suffix}")
    before, after = snapshot("sg2ada_rgb"), read_snapshot(tmp_path / f"b{suffix}")
    assert after["training_set_kwargs"] == before["training_set_kwargs"] | {"path": "(withheld)"}
    assert_same_tensors(after, before)


def test_safetensors_keep_edits_and_class_names(tmp_path):
    contents = snapshot("sg2ada_cond_orig")
    contents["G_ema"].class_names, contents["G_ema"].synthesis.b8.conv1.use_noise = list("abcde"), False
    stylegan.export(tmp_path / "a.safetensors", contents["G_ema"])
    G = stylegan.load(tmp_path / "a.safetensors")
    assert (G.class_names, G.synthesis.b8.conv1.use_noise) == (list("abcde"), False)


def test_an_export_for_rosinality_has_the_names_shapes_and_values_of_its_own(tmp_path):
    source = copy_of("sg2_rgb", tmp_path)
    succeed("export", f"--network={source}", f"--dest={tmp_path / 'b.pt'}")
    theirs = other_formats.rosinality_checkpoint(snapshot("sg2_rgb"))
    ours = torch.load(tmp_path / "b.pt", weights_only=True)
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
        ("sg2_gray_resnet", "b.pt", "no generator with 1 channel."),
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
    path = copy_of("mmgen_stylegan2.pth", tmp_path)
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
    G = networks_stylegan3.Generator(4, 0, 4, 8, 3, num_layers=3, channel_max=4, conv_kernel=1, use_radial_filters=True)
    source = saved(other_formats.mmgeneration_checkpoint({"G_ema": G}, config), tmp_path / "a.pth")
    succeed("export", f"--network={source}", f"--dest={tmp_path / 'b.pkl'}", *flags)
    got, expected = (list(one.synthesis.children())[-1].weight for one in (stylegan.load(tmp_path / "b.pkl"), G))
    assert torch.equal(got, expected.flip(0) if exchanged else expected)


@pytest.mark.parametrize(("side", "base", "most"), [(256, 16384, 512), (1024, 32768, 512), (1024, 65536, 1024)])
def test_stylegan3s_width_is_recovered_from_its_layers(side, base, most):
    with torch.device("meta"):
        names = networks_stylegan3.SynthesisNetwork(8, side, 3, base, most).layer_names
    widths = [int(name.rpartition("_")[2]) for name in names[:-1]]
    assert _stylegan3_widths(widths, side) == {"channel_base": base, "channel_max": most}


def test_a_published_name_is_fetched_with_a_word_on_its_licence(server, monkeypatch, tmp_path):
    name = "stylegan3-t-ffhqu-256x256"
    assert published.resolve(f"{name}.pkl").endswith(f"/nvidia/research/stylegan3/versions/1/files/{name}.pkl")
    monkeypatch.setitem(published.PUBLISHED, name, f"{server.root}/a.pkl")
    server.files = {"a.pkl": read("networks/sg3t_rgb.pkl")}
    output = succeed("info", name)
    assert "NVIDIA's own licence" in output
    assert re.search(r"Generator: +stylegan3-t.*32 px, RGB, no classes.*--resume=" + name, output, re.DOTALL)
    assert "Did you mean the published ffhq256?" in fail("export", "--network=ffhq-256", f"--dest={tmp_path / 'a.pkl'}")
