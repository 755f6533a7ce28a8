"""Model files that are damaged, or that carry code."""

import io
import pickle
import struct
import zipfile

import pytest
import torch
from conformance import read, snapshot
from helpers import Calls, fail, pixels_of, record_of, succeed
from hypothesis import given, settings
from hypothesis import strategies as st

import stylegan
from dnnlib.errors import InputError
from stylegan.formats import rosinality, safetensors_file, torch_file
from stylegan.formats.snapshot import read_snapshot
from training.networks_stylegan2 import Generator

FORK = """
import torch
from torch_utils import misc, persistence
from torch_utils.ops import bias_act

@persistence.persistent_class
class Generator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.z_dim, self.c_dim, self.img_resolution, self.img_channels = 12, 0, 2, 3
        self.mapping, self.synthesis, self.scale = Mapping(), Synthesis(), torch.nn.Linear(1, 1)

@persistence.persistent_class
class Mapping(torch.nn.Module):
    def forward(self, z, c, truncation_psi):
        return z

@persistence.persistent_class
class Synthesis(torch.nn.Module):
    def forward(self, ws, noise_mode):
        return bias_act.bias_act(0 * ws.reshape(-1, 3, 2, 2), torch.tensor([1.0, -1, -1]))
"""


def torch_saved(contents, zipped=True):
    torch.save(contents, buffer := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return buffer.getvalue()


def small():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        G = Generator(4, 0, 4, 4, 3, {"num_layers": 1}, channel_max=2)
    return {"G": G, "D": None, "G_ema": G}


@pytest.fixture
def trap(tmp_path):
    yield Calls(open, str(tmp_path / "ran"), "w")
    assert not (tmp_path / "ran").exists()


def test_embedded_source_is_never_run_and_earns_a_notice(trap, tmp_path):
    data = pickle.dumps({"G_ema": record_of(small()["G"], module_src=f"open({trap.call[1][0]!r}, 'w')")})
    (tmp_path / "a.pkl").write_bytes(data)
    assert succeed("info", tmp_path / "a.pkl").count("It was not run") == 1
    assert type(pickle.loads(data)["G_ema"]) is Generator
    stylegan.export(tmp_path / "b.pkl", small()["G"])
    assert "Note" not in succeed("info", tmp_path / "b.pkl")


@pytest.mark.parametrize("place", ["plain", "nested", "zip", "stream", "in D"])
def test_functions_that_a_file_names_are_never_called(place, trap):
    contents = {"G_ema": Calls(torch.storage._load_from_bytes, pickle.dumps(trap)) if place == "nested" else trap}
    contents = small() | {"D": trap} if place == "in D" else contents
    data = torch_saved(contents, place == "zip") if place in ("zip", "stream") else pickle.dumps(contents)
    with pytest.raises(InputError, match=r"it needs _?io\.open"):
        read_snapshot(io.BytesIO(data))


def test_a_class_named_in_the_options_is_not_run(trap, tmp_path):
    options = {"class_name": "builtins.open", "file": trap.call[1][0], "mode": "w"}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(snapshot("sg2_rgb") | {"training_set_kwargs": options}))
    assert "To fine-tune" in succeed("info", tmp_path / "a.pkl")
    succeed("train", "-n", "--data=demo", f"--resume={tmp_path / 'a.pkl'}")


def test_a_foreign_discriminator_does_not_stand_in_the_way_of_sampling(trap, tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(small() | {"D": torch.nn.Sequential(torch.nn.Linear(1, 1))}))
    assert "left out" in succeed("generate", f"--network={tmp_path / 'a.pkl'}", "--seeds=0", f"--outdir={tmp_path}")
    assert "--trust-code" in fail("export", f"--network={tmp_path / 'a.pkl'}", f"--dest={tmp_path / 'b.pkl'}")


def test_a_fork_runs_only_when_it_is_trusted(tmp_path, monkeypatch):
    from torch_utils import persistence

    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"G_ema": persistence._run.__wrapped__(FORK).Generator()}))
    monkeypatch.setattr(persistence, "_decorated", {})
    command = "generate", f"--network={tmp_path / 'a.pkl'}", "--seeds=0", f"--outdir={tmp_path}"
    assert "its Mapping is a class that they do not have" in fail(*command)
    succeed(*command, "--trust-code")
    assert pixels_of(tmp_path / "seed0000.png")[0, 0].tolist() == [255, 0, 0]
    assert "Export to .pkl" in fail("export", command[1], f"--dest={tmp_path / 'b.safetensors'}", "--trust-code")
    assert "--trust-code" in fail(*command)
    monkeypatch.setenv("STYLEGAN_TRUST_CODE", "1")
    assert stylegan.load(tmp_path / "a.pkl").z_dim == 12


def compressed_zeros():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data.pkl", bytes(10**6))
    return buffer.getvalue()


def with_arguments(**changes):
    G = small()["G"]
    G._init_args, G._init_kwargs = G.init_args[:5], G.init_kwargs | changes
    return pickle.dumps({"G_ema": G})


UNUSABLE = {
    "empty": (b"", "It is empty"),
    "page": (b"\n<!DOCTYPE html><html></html>", "HTML web page"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    "cut pickle": (read("networks/sg2_rgb.pkl")[:50_000], "cut short"),
    "cut zip": (torch_saved({"g": {}})[:-30], "cut short"),
    "cut safetensors": (safetensors_file.encode(small())[:-30], "cut short"),
    "a list": (pickle.dumps([1]), "no networks that we know"),
    "an exabyte of bytes": (b"\x80\x04\x8e" + struct.pack("<Q", 2**60) + b"a.", "ValueError"),
    "a memo of gigabytes": (b"\x80\x04Nr" + struct.pack("<I", 2**31) + b".", "claims more data"),
    "a zip of zeros": (compressed_zeros(), "claims more data"),
    "one storage, many tensors": (torch_saved([*torch.zeros(10**5).expand(999, -1)]), "claims more data"),
    "a vast view": (torch_saved(torch.zeros(1).expand(10**6, 10**6)), "claims more elements"),
    "a billion layers": (with_arguments(mapping_kwargs={"num_layers": 10**9}), "over the limit"),
}


@pytest.mark.parametrize("kind", UNUSABLE)
def test_unusable_files_are_named_with_the_cause(kind, tmp_path):
    (tmp_path / "broken.pkl").write_bytes(UNUSABLE[kind][0])
    with pytest.raises(InputError, match=rf"Cannot load .*broken\.pkl.*{UNUSABLE[kind][1]}"):
        stylegan.load(tmp_path / "broken.pkl")


def test_a_legacy_file_from_another_system_opens_unless_it_is_big_endian():
    data = torch_saved(rosinality.checkpoint_of(contents := small()), zipped=False)
    assert data.startswith(torch_file._USUAL_HEADER)
    G = read_snapshot(io.BytesIO(data.replace(b"K\x04uu.", b"K\x08uu.", 1)))["G_ema"]  # There, a long has 8 bytes.
    assert torch.equal(G.synthesis.b4.const, contents["G_ema"].synthesis.b4.const)
    with pytest.raises(InputError, match="its header is not that of"):
        read_snapshot(io.BytesIO(data.replace(b"little_endianq\x02\x88", b"little_endianq\x02\x89")))


INTACT = {
    "pickle": pickle.dumps(small()),
    "zip": torch_saved(rosinality.checkpoint_of(small())),
    "stream": torch_saved(rosinality.checkpoint_of(small()), zipped=False),
    "safetensors": safetensors_file.encode(small()),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", INTACT)
@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.randoms(use_true_random=False), st.binary(max_size=4), st.integers(0, 4)), min_size=1, max_size=3
    )
)
@pytest.mark.long
def test_damage_gives_a_network_or_a_message(kind, edits):
    data = INTACT[kind]
    for random, inserted, removed in edits:
        place = random.randrange(len(data))
        data = data[:place] + inserted + data[place + removed :]
    try:
        outcome = read_snapshot(io.BytesIO(data))
    except InputError as error:
        outcome = str(error)
    assert isinstance(outcome, dict) or (outcome.startswith("Cannot load") and "MemoryError" not in outcome)
