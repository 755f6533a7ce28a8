"""Damage to a file of ours is noticed, and called damage."""

import io
import pickle
import random

import pytest
import torch
from helpers import ROOT

from dnnlib.errors import InputError, UserError
from stylegan.formats import _checkpoint_models, checkpoint_file
from stylegan.formats.snapshot import NETWORKS, export_snapshot, read_snapshot

RELEASED = ROOT / "tests/released/run-1"


def weights(contents):
    return {key: contents[key].state_dict() for key in NETWORKS}


def written(kind, folder):
    contents = read_snapshot(RELEASED / "network-snapshot-000000.pkl")
    if kind == "checkpoint":
        trainer = weights(contents) | {"augment_pipe": contents["augment_pipe"].state_dict()}
        return checkpoint_file.encode({"trainer": trainer, "model": _checkpoint_models.description(contents, False)})
    export_snapshot(folder / f"model{kind}", contents)
    return (folder / f"model{kind}").read_bytes()


def damaged_copies(data, count):
    chance, header_keys = random.Random(0), (b"crc32", b"version", b"evergreen", b"__metadata__", b"dtype", b"state")
    starts = [data.find(key) for key in header_keys if key in data]
    places = [*range(12), *(start + offset for start in starts for offset in range(0, 14, 2))]
    for place in [*places, *chance.sample(range(len(data)), count)]:
        yield data[:place] + bytes([data[place] ^ 1 << chance.randrange(8)]) + data[place + 1 :]
    yield from (b"<" + data[1:], bytes(512) + data[512:], data[:-4096] + bytes(4096), data[: len(data) // 2])


@pytest.mark.filterwarnings("ignore:invalid escape sequence")  # Without its header, a file is tried as a pickle.
@pytest.mark.parametrize("kind", [".pkl", ".safetensors", "checkpoint"])
@pytest.mark.long
def test_a_damaged_file_is_called_so_or_gives_the_same_networks(kind, tmp_path):
    whole = read_snapshot(io.BytesIO(data := written(kind, tmp_path)))
    messages = []
    for copy in damaged_copies(data, 200):
        try:
            contents = read_snapshot(io.BytesIO(copy))
        except InputError as error:
            messages.append(str(error))
        else:  # Only the label of a pickle's checksum can be damaged without harm.
            assert (kind, copy[40:]) == (".pkl", data[40:])
            torch.testing.assert_close(weights(contents), weights(whole), atol=0, rtol=0)
    assert len(messages) > 200
    assert [message for message in messages if "damaged" not in message] == []


def test_a_checkpoint_keeps_apart_tensors_whose_keys_are_spelt_alike():
    one, two, three, four = torch.arange(4.0)
    state = {1: one, "1": two, "a/b": three, "a": {"b": four}}
    assert checkpoint_file.decode(checkpoint_file.encode(state)) == state


def test_a_checkpoint_that_could_not_be_read_back_is_refused():
    with pytest.raises(UserError, match=r"cannot hold the key \(1, 2\) in loss"):
        checkpoint_file.encode({"loss": {(1, 2): 3}})


def test_python_reads_past_the_checksum(tmp_path):
    assert set(NETWORKS) <= pickle.loads(written(".pkl", tmp_path)).keys()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("network-snapshot-000000.pkl", b"\x05lrelu", b"\x05drelu"), ("export.safetensors", b"lrelu", b"drelu")],
)
def test_without_a_checksum_a_generator_that_cannot_run_is_called_damaged(name, old, new):
    with pytest.raises(InputError, match="damaged"):
        read_snapshot(io.BytesIO((RELEASED / name).read_bytes().replace(old, new)))


@pytest.mark.parametrize("source", [RELEASED / "export.safetensors", ROOT / "tests/emoji-stylegan3.safetensors"])
def test_an_edited_generator_is_no_damage(source, tmp_path):
    contents = read_snapshot(source)
    for module in contents["G_ema"].modules():
        if hasattr(module, "conv_clamp"):
            module.conv_clamp = 3
    export_snapshot(tmp_path / "edited.pkl", contents)
    again = read_snapshot(tmp_path / "edited.pkl")["G_ema"]
    assert {module.conv_clamp for module in again.modules() if hasattr(module, "conv_clamp")} == {3}
