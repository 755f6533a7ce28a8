"""What the commands add to projection and films. tests/stylegan has the tests of those themselves."""

import numpy as np
from helpers import ROOT, encode, fail, succeed, write_files
from PIL import Image

import stylegan

RUN = ROOT / "tests/released/run-1"  # It draws at 8 px.


def test_projecting_a_folder_decodes_each_picture_once_and_records_the_origin(tmp_path, monkeypatch):
    read, real = [], stylegan.read_target
    monkeypatch.setattr(
        stylegan, "read_target", lambda G, file, **more: read.append(file.name) or real(G, file, **more)
    )
    files = {"a.png": "cut", **{f"{name}.png": encode(np.zeros((8, 8, 3), np.uint8)) for name in "bc"}}
    project = "project", f"--network={RUN / 'export.safetensors'}", "--loss=resnet18", "--num-steps=1"
    output = succeed(*project, f"--target={write_files(tmp_path / 'in', files)}", f"--outdir={tmp_path / 'out'}")
    assert (read, output.count("It is left out")) == (["a.png", "b.png", "c.png"], 1)
    with Image.open(tmp_path / "out/c/proj.png") as picture:
        assert picture.text["Model"].endswith("export.safetensors")
        assert picture.text["Projection"] == "1 steps in w with resnet18, seed 303"

    unreadable = write_files(tmp_path / "bad", {"a.png": "cut"})
    assert "holds no image" in fail(*project, f"--target={unreadable}", f"--outdir={tmp_path / 'none'}")
    assert not (tmp_path / "none").exists()


def test_a_time_lapse_says_that_it_has_no_use_for_w_frames(tmp_path):
    video = "video", f"--network={RUN}", "--seeds=0", "--time-lapse", f"--output={tmp_path / 'a.gif'}"
    assert "--w-frames is ignored" in succeed(*video, "--w-frames=120")
    assert "ignored" not in succeed(*video)
