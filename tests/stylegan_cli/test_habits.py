"""The latents, directions, flags and paths that people bring from other projects."""

import json

import numpy as np
import PIL.Image
import pytest
import torch
from conformance import table
from generators import generator, generator_file
from helpers import fail, pixels_of, succeed, write_dataset

import stylegan
from dnnlib.errors import UserError
from training.config.presets import load_settings

REFERENCE = table("cli/train_stylegan3.json"), table("cli/train_stylegan2_ada.json")
TINY = {"cbase": 32, "cmax": 4, "z_dim": 8, "w_dim": 8, "batch": 2, "kimg": 0.002, "grid": 1, "metrics": []}


@pytest.fixture
def G(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generator_file(tmp_path, "sg2_rgb").rename("a.safetensors")
    return generator("sg2_rgb")


def generate(*flags):
    return "generate", "--network=a.safetensors", "--outdir=out", "--device=cpu", *flags


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("w.npy", lambda path, ws: np.save(path, ws[0, 0])),
        ("w.npy", lambda path, ws: np.save(path, ws[0].astype(np.float64))),
        ("w.npy", np.save),
        ("dlatents.npz", lambda path, ws: np.savez(path, dlatents=ws, noise=np.zeros(3))),
        ("w.pt", lambda path, ws: torch.save(torch.from_numpy(ws), path)),
    ],
)
def test_points_of_w_in_any_usual_file(name, save, G):
    save(name, stylegan.map_seeds(G, [5]).numpy())
    succeed(*generate(f"--projected_w={name}"))
    assert np.array_equal(pixels_of("out/proj00.png"), next(stylegan.generate(G, [5])))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"w": np.zeros((18, 32))}, "takes w of shape [N, 8, 32], and w.npz has [18, 32]"),
        ({"z": np.zeros((1, 32))}, "holds z"),
        ({"w": np.full(32, np.nan)}, "not finite"),
        ({"a": np.zeros(32), "b": np.zeros(32)}, "no w or dlatents"),
    ],
)
def test_points_that_do_not_fit_are_refused(arrays, message, G):
    np.savez("w.npz", **arrays)
    assert message in fail(*generate("--projected-w=w.npz"))


def test_a_direction_from_a_file_and_a_video_through_points(G):
    start, end = stylegan.map_seeds(G, [1, 2]).numpy()
    np.save("to 2.npy", (end - start) / 4)
    np.save("both.npy", np.stack([start, end]))
    succeed(*generate("--seeds=1", "--edit=to 2.npy:4"))
    assert np.abs(pixels_of("out/seed0001.png").astype(int) - next(stylegan.generate(G, [2]))).max() <= 1
    for name, flag in (("a.gif", "--projected-w=both.npy"), ("b.gif", "--seeds=1,2")):
        succeed("video", "--network=a.safetensors", flag, "--w-frames=2", f"--output={name}", "--device=cpu")
    with PIL.Image.open("a.gif") as through_points, PIL.Image.open("b.gif") as through_seeds:
        assert through_points.n_frames == 4
        for film in (through_points, through_seeds):
            film.seek(1)
        assert np.array_equal(through_points.convert("RGB"), through_seeds.convert("RGB"))


@pytest.mark.parametrize("written", ["~/my things/{}", "'~/my things/{}'", r"my\ things/{}", "my things\\{}"])
def test_every_flag_reads_a_path_alike(written, G, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_dataset(tmp_path / "my things/data")
    (tmp_path / "a.safetensors").rename(tmp_path / "my things/a.safetensors")
    np.save("my things/w.npy", np.zeros(32))
    network, w, out, data, archive = map(written.format, ("a.safetensors", "w.npy", "out", "data", "b.zip"))
    succeed("generate", f"--network={network}", f"--projected-w={w}", f"--outdir={out}")
    succeed("dataset", f"--source={data}", f"--dest={archive}", "--max_images=4")
    succeed("export", f"--network={network}", f"--dest={written.format('shared/')}", "--no-page")
    found = {path.name for path in (tmp_path / "my things").iterdir()}
    assert found == {"a.safetensors", "w.npy", "out", "data", "b.zip", "shared"}
    assert [path.name for path in tmp_path.iterdir()] == ["my things"]


def test_a_folder_whose_name_has_a_backslash_is_used_and_a_url_is_no_folder(G, tmp_path):
    (tmp_path / "a\\b").mkdir()
    succeed(*generate("--seeds=0", "--outdir=a\\b/out"))
    assert (tmp_path / "a\\b/out/seed0000.png").exists()
    assert "--push=OWNER/NAME" in fail("export", "--network=a.safetensors", "--dest=hf://me/model/")


def options_of(*flags):
    return options_in(succeed("train", "--dry-run", *flags))


def options_in(output):
    return json.JSONDecoder().raw_decode(output, output.index("{"))[0] | {"run_dir": None}


def test_flags_of_forks_pass_if_idle_and_otherwise_name_our_way(tmp_path):
    data = f"--data={write_dataset(tmp_path / 'data')}"
    idle = "--resume-kimg=0", "--nkimg", "0", "--initstrength=0", "--mirrory=False"
    assert options_of(data, *idle, "--freezeD=2") == options_of(data, "--freezed=2")
    for flag, advice in {"--resume_kimg=40": "--continue", "--mirror-y=1": "vertical", "--freezeM=1": "all of"}.items():
        assert advice in fail("train", data, flag)
    with pytest.raises(UserError, match="--continue"):
        load_settings(nkimg=40)


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    for name, sizes in REFERENCE[0]["datasets"].items():
        write_dataset(folder / name, **sizes)
    return folder


@pytest.mark.parametrize("case", [case for edition in REFERENCE for case in edition["cases"][1::2]])
def test_the_references_training_options_give_the_same_run(case, workplace, monkeypatch):
    monkeypatch.chdir(workplace)
    (workplace / "old.json").write_text(json.dumps(case["training_options"]))
    output = succeed("train", "-n", "--config=old.json", "--device=cuda")
    expected, got = options_of(*case["args"], "--device=cuda"), options_in(output)
    for options in (expected, got):
        options["loss_kwargs"] = {key: value for key, value in options["loss_kwargs"].items() if value}
        options.pop("fit_batch_gpu", None)
    assert got == expected
    assert "no counterpart" not in output


def test_options_that_a_fork_has_added_are_named(tmp_path):
    options = REFERENCE[0]["cases"][0]["training_options"]
    options = options | {"loss_kwargs": {"class_name": "training.loss.ProjectedGANLoss"}, "top_k": 1}
    (tmp_path / "old.json").write_text(json.dumps(options))
    output = succeed("train", "-n", "-c", tmp_path / "old.json", f"--data={write_dataset(tmp_path / 'data')}")
    assert "ignored: loss_kwargs.class_name, top_k." in output


def test_the_newest_run_is_resumed_and_its_options_start_another(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "--continue" in fail("train", "--resume=latest")
    data = write_dataset(tmp_path / "data")
    _, newest = (stylegan.train(data, seed=seed, aug="noaug", **TINY) for seed in (0, 1))
    for resume, kimg in (("latest", 0.004), ("training-runs", 0.006)):
        succeed("train", f"--resume={resume}", f"--kimg={kimg}")
        assert newest.statistics[-1]["Progress/kimg"] == pytest.approx(kimg)
    assert options_of(f"--config={newest.options_file}", "--batch=1")["batch_gpu"] == 1
    again = options_of(f"--config={newest.options_file}")
    assert again == json.loads(newest.options_file.read_text()) | {"run_dir": None}
