import copy
import io
import pickle

import numpy as np
import pytest
import torch
from conformance import SNAPSHOTS, error, read, snapshot, tensors
from helpers import record_of, succeed

import legacy
import stylegan
from dnnlib.errors import InputError
from stylegan.formats.snapshot import read_snapshot, write_snapshot
from torch_utils import misc, persistence
from training import networks, networks_stylegan2, networks_stylegan3


def assert_draws_expected_image(G, name):
    data = tensors(f"networks/{name}.safetensors")
    assert error(G(data["z"], data["c"], noise_mode="const"), data["img_const"]) < 2e-4


def load(contents):
    return legacy.load_network_pkl(io.BytesIO(pickle.dumps(contents)))


@pytest.mark.parametrize("name", SNAPSHOTS)
@pytest.mark.long
def test_every_way_of_loading_gives_our_classes(name, tmp_path):
    entry, path = SNAPSHOTS[name], tmp_path / "a.pkl"
    path.write_bytes(read(f"networks/{name}.pkl"))
    random_state = torch.get_rng_state()
    contents = snapshot(name)
    for G in (contents["G_ema"], stylegan.load(path), pickle.loads(path.read_bytes())["G_ema"]):
        assert type(G) is (networks_stylegan2 if entry["config"] == "stylegan2" else networks_stylegan3).Generator
        assert not G.training
        assert not any(parameter.requires_grad for parameter in G.parameters())
        assert_draws_expected_image(G, name)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert (contents["augment_pipe"] and contents["augment_pipe"].p.item()) == entry["augment_p"]


def settings(network):
    return [{k: str(v) for k, v in vars(module).items() if not k.startswith("_")} for module in network.modules()]


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_recorded_arguments_build_the_same_network(name):
    for key, network in snapshot(name).items():
        if key in ("G_ema", "D"):
            twin = type(network)(*network.init_args, **network.init_kwargs).eval()
            misc.copy_params_and_buffers(network, twin, require_all=True)
            for ours, stored in zip(twin.modules(), network.modules(), strict=True):
                assert type(ours) is type(stored)
                for setting in ("conv_clamp", "use_fp16", "w_avg_beta", "architecture"):
                    assert getattr(ours, setting, None) == getattr(stored, setting, None)
            if key == "G_ema":
                assert_draws_expected_image(twin, name)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("name", ["sg2ada_cond_orig", "sg3t_cond_gray"])
def test_networks_survive_copying_and_pickling(name, protocol):
    original = snapshot(name)["G_ema"]
    notes = {"array": np.arange(6.0).reshape(2, 3).T, "number": np.int32(3), "set": {1}}
    again = legacy.load_network_pkl(io.BytesIO(pickle.dumps({"G_ema": copy.deepcopy(original), **notes}, protocol)))
    assert_draws_expected_image(again["G_ema"], name)
    assert settings(again["G_ema"]) == settings(original)
    assert again["G_ema"].init_kwargs == original.init_kwargs
    np.testing.assert_equal({key: again[key] for key in notes}, notes)


def test_older_edition_classes_pickle_with_their_defaults():
    G = pickle.loads(pickle.dumps(networks.Generator(8, 0, 8, 16, 3, synthesis_kwargs={"channel_max": 4})))
    twin = networks_stylegan2.Generator(*G.init_args, **G.init_kwargs)
    assert (twin.synthesis.b16.use_fp16, twin.synthesis.b16.conv1.conv_clamp, twin.mapping.w_avg_beta) == (
        False,
        None,
        0.995,
    )


@pytest.mark.parametrize("name", ["sg2ada_cond_orig", "sg3t_rgb"])
def test_convert_can_force_half_precision(name, tmp_path):
    (tmp_path / "a.pkl").write_bytes(read(f"networks/{name}.pkl"))
    succeed("convert", "--source", tmp_path / "a.pkl", "--dest", tmp_path / "b.pkl", "--force-fp16=1")
    contents = read_snapshot(tmp_path / "b.pkl")
    assert list(contents["G_ema"].synthesis.children())[-1].use_fp16
    assert contents["D"].b32.conv0.conv_clamp == 256
    torch.testing.assert_close(contents["G"].state_dict(), snapshot(name)["G"].state_dict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda layer: layer._init_kwargs.update(rank=3), "SynthesisLayer was built with arguments .*'rank'"),
        (lambda layer: layer.register_buffer("gate", torch.ones(1)), "SynthesisLayer also holds gate"),
        (lambda layer: delattr(layer, "bias"), "SynthesisLayer has no bias"),
        (lambda layer: setattr(layer, "noise_const", torch.ones(8, 12)), r"noise_const of shape \[8, 12\]"),
    ],
)
def test_forks_are_refused_by_name(change, message):
    G = snapshot("sg2_rgb")["G_ema"]
    change(G.synthesis.b8.conv1)
    with pytest.raises(InputError, match=message):
        load({"G_ema": G})


def test_a_failed_write_keeps_the_earlier_file(tmp_path):
    (tmp_path / "a.pkl").write_text("earlier")
    with pytest.raises(TypeError, match="cannot pickle"):
        write_snapshot(tmp_path / "a.pkl", {"G": snapshot("sg2_rgb")["G"], "notes": (n for n in ())})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@persistence.persistent_class
class Scaled(torch.nn.Module):
    def __init__(self, factor, offsets=()):
        super().__init__()
        self.factor, self.inner = factor, networks_stylegan2.FullyConnectedLayer(2, 2)

    def forward(self, x):
        return self.factor * self.inner(x)


class Negated(networks_stylegan2.FullyConnectedLayer):
    def forward(self, x):
        return -super().forward(x)


def test_a_users_own_class_comes_back_if_this_process_defines_it():
    offsets, x = [1], torch.randn(1, 2)
    module = Scaled(3, offsets=offsets)
    offsets.append(2)
    again = load({"G": module})["G"]
    assert (type(again), again.init_args, again.init_kwargs.offsets) == (Scaled, (3,), [1])
    assert torch.equal(again(x), module(x))
    assert persistence.is_persistent(again)
    assert persistence.persistent_class(Scaled) is Scaled
    with pytest.raises(InputError, match="its Scaled is a class that they do not have"):
        load({"G": record_of(module, module_src="# another version")})


def test_an_undecorated_subclass_keeps_its_behaviour():
    assert type(pickle.loads(pickle.dumps(Negated(2, 2)))) is Negated


def test_import_hooks_can_rewrite_records(monkeypatch):
    monkeypatch.setattr(persistence, "_import_hooks", [])

    @persistence.import_hook
    def rename(record):
        record.class_name = record.class_name.replace("Dense", "FullyConnectedLayer")
        return record

    assert (
        load({"G": record_of(networks_stylegan2.FullyConnectedLayer(2, 3), class_name="Dense")})["G"].out_features == 3
    )
