"""Models with the standard mathematics, in the forms that forks and scripts give them."""

import copy
import io
import pickle
import re

import pytest
import safetensors.torch
import torch
from conformance import error, snapshot
from helpers import Calls, fail, succeed, write_dataset
from other_formats import tensorflow_networks, tensorflow_pickle

import stylegan
from dnnlib.errors import InputError
from stylegan.formats.snapshot import read_snapshot
from stylegan.networks import sources, stylegan2, stylegan3
from stylegan.networks.arguments import is_standard
from stylegan.networks.discriminator import Discriminator
from torch_utils.persistence import Persistent


def draw(G):
    z = torch.linspace(-2, 1, 2 * G.z_dim).reshape(2, -1)
    return G(z, torch.eye(2, G.c_dim), truncation_psi=0.7, noise_mode="const")


def small(name):
    """Return a snapshot of small networks, in which no tensor has its default value."""
    classes, channels = (3, 1) if "conditional" in name else (0, 3)
    shared = {"channel_base": 64, "channel_max": 6, "mapping_kwargs": {"num_layers": 2}}
    if name.startswith("stylegan2"):
        G = stylegan2.Generator(12, classes, 16, 16, channels, architecture="orig" if classes else "skip", **shared)
    else:
        radial = {"conv_kernel": 1, "use_radial_filters": True} if name.startswith("stylegan3-r") else {}
        G = stylegan3.Generator(12, classes, 16, 16, channels, num_layers=3, **shared, **radial)
    for key, tensor in G.eval().requires_grad_(False).state_dict().items():
        if key.endswith(("bias", "noise_strength", "w_avg")):
            tensor += torch.randn_like(tensor) / 4
    return {"G": copy.deepcopy(G), "D": Discriminator(classes, 16, channels, **shared).eval(), "G_ema": G}


def written(contents, rewrite):
    """`rewrite(record, state)` edits each record in place."""

    class Writer(pickle.Pickler):
        def reducer_override(self, module):
            if not isinstance(module, Persistent):
                return NotImplemented
            function, (record,) = module.__reduce_ex__(4)
            record["state"] = record["state"] | {"_init_kwargs": copy.deepcopy(record["state"]["_init_kwargs"])}
            rewrite(record, record["state"])
            return Calls(function, record).call

    Writer(file := io.BytesIO()).dump(contents)
    return file.getvalue()


def stylegan3_fun(record, state):
    record["module_src"] = "# A fork."
    frozen = {"freeze_layers": 1, "freeze_embed": True}
    if record["class_name"] == "FullyConnectedLayer":
        state["_init_kwargs"]["trainable"] = is_trainable = state["activation"] != "lrelu"
        if not is_trainable:
            state |= {"_buffers": {name: p.data for name, p in state["_parameters"].items()}, "_parameters": {}}
    elif record["class_name"] == "MappingNetwork":
        state["_init_kwargs"] |= frozen
    elif record["class_name"] == "Generator":
        state["_init_kwargs"]["mapping_kwargs"] |= frozen


def eps696(record, state):
    record["module_src"] = "# A fork."
    if record["class_name"] in ("Generator", "SynthesisNetwork", "SynthesisBlock", "SynthesisLayer"):
        state["init_res"] = state["_init_kwargs"]["init_res"] = [4, 4]


def other_text(record, state):
    """It runs, and is no known release's, as the text in NVIDIA's published models may be."""
    record["module_src"] = record["module_src"].partition("\n")[2]


def other_mathematics(record, state):
    record["module_src"] = record["module_src"].replace("coarse + detail", "coarse - detail")


def state_dict(contents):
    torch.save({f"module.{name}": t for name, t in contents["G_ema"].state_dict().items()}, file := io.BytesIO())
    return file.getvalue()


FORMS = {
    "stylegan3-fun": lambda contents: written(contents, stylegan3_fun),
    "eps696": lambda contents: written({"G_ema": contents["G_ema"]}, eps696),
    "trusted": lambda contents: written(contents, other_text),
    "state dict": state_dict,
    "safetensors": lambda contents: safetensors.torch.save(contents["G_ema"].state_dict()),
}


def assert_tunes_and_exports(file, twin, folder, *flags):
    """With a learning rate of zero, the run must keep the images."""
    data = write_dataset(folder / "data", twin.img_resolution, twin.img_channels, classes=twin.c_dim)
    brief = "--batch=2", "--kimg=0.002", "--metrics=none", "--glr=0", "--aug=noaug", f"--cond={bool(twin.c_dim)}"
    (folder / "grid.toml").write_text("grid = 1")
    places = f"--resume={file}", f"--data={data}", f"--outdir={folder / 'runs'}", f"--config={folder / 'grid.toml'}"
    succeed("train", *places, *brief, *flags)
    tuned = stylegan.load(folder / "runs")
    torch.testing.assert_close(dict(tuned.named_parameters()), dict(twin.named_parameters()))
    succeed("export", f"--network={file}", f"--dest={folder / 'b.safetensors'}", *flags)
    assert error(draw(stylegan.load(folder / "b.safetensors")), draw(twin)) < 1e-5


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("stylegan3-fun", "stylegan2 conditional"),
        ("stylegan3-fun", "stylegan3-t conditional"),
        ("eps696", "stylegan2"),
        ("trusted", "stylegan2"),
        ("trusted", "stylegan3-t conditional"),
        ("state dict", "stylegan2 conditional"),
        ("state dict", "stylegan3-r"),
        ("safetensors", "stylegan2"),
    ],
)
@pytest.mark.long
def test_a_model_draws_the_pictures_of_its_stock_twin_and_is_tuned_and_exported(form, name, tmp_path, monkeypatch):
    monkeypatch.setattr("torch_utils.persistence._decorated", {})
    stock, is_trusted = small(name), form == "trusted"
    (file := tmp_path / "a.pkl").write_bytes(FORMS[form](stock))
    G = stylegan.load(file, "cpu", trust_code=is_trusted)
    assert is_standard(G) != is_trusted
    assert error(draw(G), draw(stock["G_ema"])) < 1e-5
    assert dict(G.named_parameters()).keys() == dict(stock["G_ema"].named_parameters()).keys()
    assert_tunes_and_exports(file, stock["G_ema"], tmp_path, *["--trust-code"] * is_trusted)


def test_trusted_code_with_other_mathematics_is_not_taken_for_ours(tmp_path):
    assert "coarse + detail" in sources.STYLEGAN2
    (file := tmp_path / "a.pkl").write_bytes(written(snapshot("sg2ada_rgb"), other_mathematics))
    output = fail("export", f"--network={file}", f"--dest={tmp_path / 'b.safetensors'}", "--trust-code")
    assert "G needs code of its own" in output


@pytest.mark.parametrize(
    "options",
    [
        {"init_res": [3, 5], "channel_base": 64},
        {"architecture": "resnet", "use_noise": False},
        {"mapping_kwargs": {"num_layers": 3, "layer_features": 12, "embed_features": 5}},
    ],
)
def test_a_state_dict_shows_its_architecture(options, tmp_path, capsys):
    G = stylegan2.Generator(6, 2, 8, 16, 1, channel_max=8, **options).eval().requires_grad_(False)
    raw = {name: tensor + 1 for name, tensor in G.state_dict().items()}
    torch.save({"g": raw, "g_ema": G.state_dict(), "step": 3}, tmp_path / "a.pt")
    assert torch.equal(draw(stylegan.load(tmp_path / "a.pt", "cpu")), draw(G))
    assert "does not record the clamp" in "".join(capsys.readouterr())


def test_a_stylegan3_state_dict_may_have_widths_that_were_rounded(tmp_path):
    G = stylegan3.Generator(8, 0, 8, 32, 3, channel_base=110, channel_max=32, num_layers=5).eval().requires_grad_(False)
    torch.save(G.state_dict(), tmp_path / "a.pt")
    assert torch.equal(draw(stylegan.load(tmp_path / "a.pt", "cpu")), draw(G))


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"mapping_kwargs": {"lr_multiplier": 0.02}}, {}, "another lr_multiplier"),
        ({"mapping_kwargs": {"lr_multiplier": 0.005}}, {}, "another lr_multiplier"),
        ({"last_stopband_rel": 1.1}, {}, "_filter that was designed for other frequencies"),
        ({}, {"synthesis.attention": torch.ones(1)}, "also holds synthesis.attention"),
        ({}, {"mapping.w_avg": None}, "has no mapping.w_avg"),
    ],
)
def test_a_state_dict_of_another_network_is_refused(options, change, message, tmp_path):
    state = stylegan3.Generator(8, 0, 8, 16, 3, channel_max=4, num_layers=4, **options).state_dict() | change
    torch.save({name: tensor for name, tensor in state.items() if tensor is not None}, tmp_path / "a.pt")
    with pytest.raises(InputError, match=message):
        read_snapshot(tmp_path / "a.pt")


@pytest.mark.parametrize("is_lone", [False, True])
def test_a_community_tensorflow_model_takes_its_sizes_from_its_tensors(is_lone, tmp_path):
    contents = small("stylegan2")
    twin = read_snapshot(io.BytesIO(tensorflow_pickle(tensorflow_networks(contents))))["G_ema"]
    for network in (networks := tensorflow_networks(contents)):
        side, stated = network.static_kwargs["resolution"], network.static_kwargs
        sizes = "resolution", "latent_size", "dlatent_size", "mapping_layers", "mapping_fmaps", "fmap_base", "fmap_max"
        network.static_kwargs = {name: stated[name] for name in stated if name not in sizes}
        network.static_kwargs |= {"resolution_h": side, "resolution_w": side, "randomize_noise": False}
    (file := tmp_path / "a.pkl").write_bytes(tensorflow_pickle(networks[2] if is_lone else networks))
    assert torch.equal(draw(stylegan.load(file, "cpu")), draw(twin))
    assert (read_snapshot(file)["D"] is None) == is_lone
    assert_tunes_and_exports(file, twin, tmp_path)


def test_a_tall_tensorflow_model():
    Gs = tensorflow_networks(snapshot("sg2_rgb"))[2]
    side, synthesis = Gs.static_kwargs.pop("resolution"), Gs.components["synthesis"]
    Gs.static_kwargs |= {"resolution_h": 2 * side, "resolution_w": side}
    synthesis.variables = [
        (
            re.sub(r"(\d+)x", lambda match: f"{2 * int(match[1])}x", name),
            array.repeat(2, axis=2) if re.fullmatch(r"noise\d+|.*/const", name) else array,
        )
        for name, array in synthesis.variables
    ]
    assert draw(read_snapshot(io.BytesIO(tensorflow_pickle(Gs)))["G_ema"]).shape[2:] == (2 * side, side)
