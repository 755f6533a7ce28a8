"""The copy check, on real images with the real detector."""

import json

import numpy as np
import pytest
import torch
from helpers import encode, pixels_of, succeed, write_files
from PIL import Image
from test_detectors import FACES, Replay, pixels

import stylegan
from benchmarks.copies import PROMISED
from metrics import _copy_report, memorisation, metric_main
from metrics.options import MetricOptions
from stylegan.perception import weights


@pytest.fixture(scope="module")
def faces():
    chosen = pixels("demo", np.random.default_rng(0).permutation(110)[:36])
    return [Image.fromarray(face) for face in chosen.permute(0, 2, 3, 1).numpy()]


def folder(path, pictures):
    return write_files(path, {name: encode(picture) for name, picture in pictures.items()})


def copies_in(path):
    return {copy["picture"]: copy for copy in json.loads(path.read_bytes())["copies"]}


def test_changed_copies_in_a_folder_are_named_beside_a_held_out_baseline(faces, tmp_path, monkeypatch):
    random, changes = np.random.default_rng(0), [*PROMISED.items()] * 3
    folder(tmp_path / "real", {f"=é{i}.png": face for i, face in enumerate(faces[:24])})
    planted = {f"{kind}{i}.png": change(faces[i], random) for i, (kind, change) in enumerate(changes)}
    folder(tmp_path / "made", planted | {f"new{i}.png": faces[i] for i in range(24, 28)})
    folder(tmp_path / "unseen", {f"{i}.png": faces[i] for i in (*range(28, 35), 20)})  # One has leaked.
    monkeypatch.chdir(tmp_path)
    output = succeed("metrics", "--generated=made", "--data=real", "--held-out=unseen", "--metrics=memorisation")

    copies = copies_in(tmp_path / "memorisation-made.json")
    assert {name: copy["nearest"][0] for name, copy in copies.items()} == {
        name: f"=é{i}.png" for i, name in enumerate(planted)
    }
    assert all(copy["is_mirrored"] for name, copy in copies.items() if name.startswith("Mirrored"))
    for said in "75.0% of 16 samples", "12.5% of 8 held-out images", "12, led by =é", "not prove privacy":
        assert said in output
    sheet = pixels_of(tmp_path / "memorisation-made.png").astype(int)
    sample, nearest, second = (sheet[54:150, left : left + 96] for left in (12, 114, 210))
    assert abs(sample - nearest).mean() < 1 < abs(sample - second).mean()


@pytest.mark.parametrize(("share", "may_be_chance"), [(0, False), (0.02, True), (0.03, False)])
def test_copies_no_more_frequent_than_among_real_images_are_said_to_be_possibly_chance(share, may_be_chance):
    record = {"results": {"memorisation": share, "memorisation_baseline": 0.02}, "copied_files": {}, "held_out": None}
    record |= {"num_gen": 100, "num_baseline": 50, "num_real": 50, "detector": "pixels"}
    assert ("may be chance" in " ".join(_copy_report.summary(record, None).split())) == may_be_chance


def test_a_generator_that_replays_its_data_shifted_by_a_pixel_is_caught_in_any_pass(monkeypatch):
    monkeypatch.setattr(memorisation, "_BATCH", 16)
    monkeypatch.setattr(memorisation, "_BATCHES_PER_PASS", 2)
    monkeypatch.setattr(memorisation, "_BASELINE_COUNT", 10)
    samples = torch.cat([torch.randint(256, (30, 3, 64, 64)), pixels("demo", range(10)).roll(1, 3)])
    result = metric_main.calc_metric("memorisation", G=Replay(samples), dataset_kwargs=FACES, num_samples=40)
    assert result.results == {"memorisation": 0.25, "memorisation_baseline": 0}
    assert (result.num_real, result.num_baseline, result.num_copied_files) == (110, 10, 10)


def test_features_find_what_pixels_miss_and_their_absence_is_told(faces, server, monkeypatch, caplog):
    rotated = [face.rotate(10, Image.Resampling.BICUBIC, fillcolor="white") for face in faces[:12]]
    with_features = stylegan.evaluate(rotated, faces[:12], "memorisation")["memorisation"]
    monkeypatch.setitem(weights.PUBLISHED, "resnet18", weights.Published(f"{server.root}/gone", ""))
    without = stylegan.evaluate(rotated, faces[:12], "memorisation")["memorisation"]
    assert 0 < without < with_features - 0.3
    assert "compares pixels only" in caplog.text


@pytest.mark.parametrize("mode", ["L", "RGBA"])
@pytest.mark.parametrize("count", [1, 5])
def test_a_tiny_set_that_repeats_its_pictures_hides_no_copy(mode, count, faces, tmp_path):
    pictures = [face.convert(mode).resize((40, 24)) for face in faces[:count]]
    blank = Image.new(mode, (40, 24))
    scores = stylegan.evaluate([pictures[0], blank], pictures * 4, "memorisation", sheet=tmp_path / "a.png")
    assert scores == {"memorisation": 0.5, "memorisation_baseline": 0}
    assert list(copies_in(tmp_path / "a.json")) == ["item00000000.tif"]


def test_the_released_function_gives_the_share_even_of_a_mirrored_set(faces, tmp_path):
    data = FACES | {"path": folder(tmp_path, {f"{i}.png": face for i, face in enumerate(faces[:4])}), "xflip": True}
    options = MetricOptions(Replay(pixels(tmp_path, range(4))), dataset_kwargs=data)
    assert memorisation.share_of_copies(options, 4) == 1
