import json

import numpy as np
import pytest
import torch
from conformance import read, snapshot
from generators import generator_file
from helpers import encode, fail, succeed, write_dataset, write_files

import stylegan
from stylegan.formats import reading
from stylegan.formats.snapshot import read_snapshot

ONE_STEP = "--batch=2", "--kimg=0.002", "--aug=noaug"


@pytest.fixture
def tune(tmp_path):
    """Flags that fine-tune a stored model."""

    def flags(file, data=None):
        if isinstance(file, str):
            (tmp_path / file).write_bytes(read(f"networks/{file}"))
        (tmp_path / "a.toml").write_text("grid = 2\nbatch = 4\nkimg = 0.008\ndevice = 'cpu'\nmetrics = []")
        data = data or write_dataset(tmp_path / "shapes", resolution=32)
        return (
            "train",
            "--verbose",
            f"--resume={tmp_path / file}",
            f"--data={data}",
            f"--outdir={tmp_path}/runs",
            "-c",
            tmp_path / "a.toml",
        )

    return flags


def options_in(output):
    return json.JSONDecoder().raw_decode(output, output.index("{"))[0]


def result(tmp_path):
    return read_snapshot(max(tmp_path.glob("runs/*/network-snapshot-*.pkl")))


def photographs(tmp_path):
    random = np.random.default_rng(0)
    sizes = (90, 70), (64, 100), (75, 75)
    return write_files(
        tmp_path / "photos",
        {f"{w}.jpg": encode(random.integers(0, 256, (h, w, 3), np.uint8), "jpeg") for w, h in sizes},
    )


def test_mmgenerations_model_learns_from_photographs_with_path_length(tune, tmp_path):
    output = succeed(*tune("mmgen_stylegan2.pth", photographs(tmp_path)))
    assert "converted to RGB" in output
    assert options_in(output)["training_set_kwargs"]["resolution"] == 32  # The file's, as the set is not prepared.
    (run,) = (tmp_path / "runs").iterdir()
    assert 0 < json.loads((run / "stats.jsonl").read_text().splitlines()[0])["Loss/pl_penalty"]["mean"] < np.inf
    before, after = read_snapshot(tmp_path / "mmgen_stylegan2.pth")["G"], result(tmp_path)["G"]
    assert 0 < (after.synthesis.b32.conv1.weight - before.synthesis.b32.conv1.weight).abs().max() < 0.05


@pytest.mark.parametrize("name", ["sg2ada_cond_orig", "sg2_gray_resnet", "sg3r_rgb", "sg3t_cond_gray"])
@pytest.mark.long
def test_the_file_alone_shapes_the_networks(name, tune, tmp_path):
    source = snapshot(name)["G"]
    data = write_dataset(tmp_path / "a", source.img_resolution, source.img_channels, classes=source.c_dim)
    output = succeed(*tune(f"{name}.pkl", data), f"--cond={source.c_dim > 0}", "--glr=0", *ONE_STEP)
    assert ("pl_weight" in options_in(output)["loss_kwargs"]) == name.startswith("sg2")
    assert "adapted" not in output
    z, c, tuned = torch.randn(2, source.z_dim), torch.eye(2, source.c_dim), result(tmp_path)["G"]
    torch.testing.assert_close(tuned(z, c, noise_mode="const"), source(z, c, noise_mode="const"), atol=0.02, rtol=0.02)


@pytest.mark.parametrize(
    ("name", "shape", "told"),
    [
        (
            "sg2_rgb",
            (64, 4, 2),
            "adapted b4.torgb, b8.torgb, b16.torgb, b32.torgb, mapping.fc0; new b64, mapping.embed",
        ),
        ("sg3t_cond_gray", (16, 3, 0), "dropped mapping.embed; then fitted to the file's images"),
    ],
)
@pytest.mark.long
def test_everything_can_change_at_once(name, shape, told, tune, tmp_path, monkeypatch):
    monkeypatch.setattr("stylegan.adaptation.imitation._STEPS", 2)
    data = write_dataset(tmp_path / "a", *shape[:2], classes=shape[2])
    assert told in succeed(*tune(f"{name}.pkl", data), f"--cond={shape[2] > 0}", *ONE_STEP)
    G = result(tmp_path)["G_ema"]
    assert (G.img_resolution, G.img_channels, G.c_dim) == shape


@pytest.mark.long
def test_the_file_is_read_once(tune, tmp_path, monkeypatch):
    names, real = [], reading.read
    monkeypatch.setattr(reading, "read", lambda data, name, *more: names.append(name) or real(data, name, *more))
    succeed(*tune("sg2_rgb.pkl"), "--glr=0", *ONE_STEP)
    assert names == [str(tmp_path / "sg2_rgb.pkl")]
    assert torch.equal(result(tmp_path)["G"].synthesis.b4.const, snapshot("sg2_rgb")["G"].synthesis.b4.const)


def test_a_lone_generator_gets_a_fresh_discriminator(tune, tmp_path):
    stylegan.export(tmp_path / "g.safetensors", snapshot("sg2_rgb")["G_ema"])
    assert "would freeze layers that are new" in fail(*tune(tmp_path / "g.safetensors"), "--freezed=2")
    assert "has no discriminator" in succeed(*tune(tmp_path / "g.safetensors"), "--cfg=finetune", *ONE_STEP)
    assert result(tmp_path)["D"].img_resolution == 32


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("sg2_rgb", ["--cfg=stylegan3-t"], "which has --cfg=stylegan2"),
        ("sg3r_rgb", ["--cfg=stylegan3-t"], "which has --cfg=stylegan3-r"),
        ("sg3t_rgb", ["--cfg=paper256"], "which has --cfg=stylegan3-t"),
        ("sg2_rgb", ["--map-depth=2"], "which has --map-depth=8"),
        ("sg2_rgb", ["--cbase=4096"], "which has --cbase=256"),
        ("sg2_rgb", ["--resolution=512"], "lower --resolution"),
        ("sg2_rgb", ["--freezeg=7"], "Use at most 6"),
        ("sg2_rgb", ["--freezem=1", "--cond=1"], "could not learn its new classes"),
        ("sg2_rgb", ["--DiffAugment=colour"], "no step 'colour'"),
    ],
)
def test_contradictions_are_refused_with_the_files_value(name, flags, message, tune, tmp_path):
    assert message in fail(*tune(generator_file(tmp_path, name), write_dataset(tmp_path / "a", 32, classes=2)), *flags)
    assert not (tmp_path / "runs").exists()


def test_a_home_folder_and_a_configs_keywords_apply_beside_a_file(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    write_files(tmp_path, {"a.pkl": read("networks/sg2_rgb.pkl"), "a.toml": "g_args = { conv_clamp = 7 }"})
    options = options_in(succeed("train", "-n", "--data=demo", "--resume=~/a.pkl", "--outdir=~/runs", "-c", "~/a.toml"))
    assert options["G_kwargs"].items() >= {"conv_clamp": 7, "channel_base": 256}.items()
    assert options["run_dir"].startswith(str(tmp_path))


def test_frozen_layers_stay_while_path_length_runs(tune, tmp_path):
    succeed(*tune("sg2_rgb.pkl"), "--freezem=1", "--freezeg=3", "--DiffAugment=color,cutout", "--aug=ada")
    before, after = snapshot("sg2_rgb")["G"], result(tmp_path)["G"].state_dict()
    moved = {name for name, value in before.named_parameters() if not torch.equal(value, after[name])}
    assert {".".join(name.split(".")[:2]) for name in moved} == {"synthesis.b16", "synthesis.b32"}


@pytest.mark.parametrize(
    ("flags", "policy", "ada"),
    [
        (["--cfg=low_shot"], "color,translation,cutout", False),
        (["--cfg=low_shot", "--DiffAugment="], None, True),
        (["--DiffAugment=color"], "color", False),
        (["--diffaugment=color", "--aug=ada"], "color", True),
    ],
)
def test_diffaugment_replaces_ada_unless_both_are_asked_for(flags, policy, ada):
    options = options_in(succeed("train", "-n", "--data=demo", *flags))
    assert (options["loss_kwargs"].get("diffaugment"), "ada_target" in options) == (policy, ada)
