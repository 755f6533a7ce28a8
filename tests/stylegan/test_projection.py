"""With the real ResNet-18. LPIPS, whose weights are random in tests, is tried in `test_detectors.py`."""

import csv
import importlib.util
import math

import av
import numpy as np
import pytest
import torch
from generators import generator, generator_file
from helpers import ROOT, encode, fail, pixels_of, succeed, write_files

import stylegan
from dnnlib.errors import UserError
from stylegan.data.export import export_dataset
from stylegan.formats.snapshot import read_snapshot, write_snapshot
from stylegan.networks import stylegan2
from stylegan.perception import weights
from stylegan.tools.projection import Schedule, psnr, search


def picture(G, ws):
    return next(stylegan.synthesize(G, ws))


@pytest.mark.parametrize("family", ["stylegan2", "stylegan3"])
@pytest.mark.long
def test_a_models_own_picture_is_recovered(family):
    """The StyleGAN3 has seen 6 kimg of the demo's faces. An untrained one's images vary too wildly for descent."""
    trained = ROOT / "tests/emoji-stylegan3.safetensors"
    G = stylegan.load(trained) if family == "stylegan3" else generator("sg2_rgb")
    (target,) = stylegan.generate(G, [1])
    before = {key: tensor.clone() for key, tensor in G.state_dict().items()}
    found = stylegan.project(G, target, Schedule(num_steps=100), loss="resnet18")
    assert psnr(picture(G, found.path[:1]), target) < 25 < 30 <= psnr(picture(G, found.ws), target)
    assert torch.equal(found.ws[:, 0], found.ws[:, -1])
    torch.testing.assert_close(G.state_dict(), before, atol=0, rtol=0)


def test_the_command_writes_what_generate_reads(tmp_path):
    network, out = generator_file(tmp_path, "sg2_rgb"), tmp_path / "out"
    G = stylegan.load(network)
    (face,) = stylegan.generate(G, [2])
    side = len(face)
    (tmp_path / "wide.png").write_bytes(encode(np.pad(face, [(0, 0), (9, 9), (0, 0)])))
    flags = "--num-steps=12", "--tune-steps=15", "--space=w+", "--loss=resnet18", "--fit-noise=1"
    succeed("project", f"--network={network}", f"--target={tmp_path / 'wide.png'}", f"--outdir={out}", *flags)
    assert np.array_equal(pixels_of(out / "target.png"), face)
    assert psnr(pixels_of(out / "tuned.png"), face) > psnr(pixels_of(out / "proj.png"), face)

    w = np.load(out / "projected_w.npz")["w"]
    assert (w.shape, w.dtype) == ((1, G.num_ws, G.w_dim), np.float32)
    assert not np.allclose(w[0, 0], w[0, 1])
    for model, name in ((network, "proj.png"), (out / "tuned.pkl", "tuned.png")):
        succeed("generate", f"--network={model}", f"--projected-w={out / 'projected_w.npz'}", f"--outdir={tmp_path}")
        assert np.array_equal(pixels_of(tmp_path / "proj00.png"), pixels_of(out / name))
    with av.open(str(out / "proj.mp4")) as video:
        assert [(frame.width, frame.height) for frame in video.decode(video=0)] == [(2 * side, side)] * 12


def test_tuning_takes_a_w_as_numpy_loads_it():
    G = stylegan2.Generator(8, 0, 8, 8, 3, channel_max=8).requires_grad_(False)
    ws, (target,) = stylegan.map_seeds(G, [0]), stylegan.generate(G, [1])
    from_tensor, from_array = (stylegan.tune(G, w, target, 1, loss="resnet18") for w in (ws, ws.numpy()))
    torch.testing.assert_close(from_array.state_dict(), from_tensor.state_dict())


def test_opacity_counts():
    G = stylegan2.Generator(8, 0, 8, 8, 4, channel_max=8).requires_grad_(False)
    (target,) = stylegan.generate(G, [0])
    first = []
    for pixels in (target, target ^ np.uint8([0, 0, 0, 255])):
        stylegan.project(G, pixels, Schedule(num_steps=1), loss="resnet18", progress=first.append)
    assert first[0] != first[1]


def test_the_schedule_is_the_papers():
    schedule = Schedule(num_steps=200)
    for step in range(200):
        t = step / 200
        rate = 0.1 * min(1, t / 0.05) * (1 - math.cos(math.pi * min(1, (1 - t) / 0.25))) / 2
        assert (schedule.rate(step), schedule.shake(step)) == pytest.approx((rate, 0.05 * max(0, 1 - t / 0.75) ** 2))


def test_noise_is_penalised_at_each_scale_down_to_8():
    assert search._autocorrelation(torch.ones(32, 32)) == 2 * 3
    assert search._autocorrelation(torch.randn(64, 64)) < 0.01


def test_mistakes_show_before_the_search(tmp_path, server, monkeypatch):
    (tmp_path / "a.png").write_bytes(encode(np.zeros((9, 9, 3), np.uint8)))
    (tmp_path / "notes.jpg").write_text("text")
    flags = "project", f"--network={generator_file(tmp_path, 'sg2_rgb')}", f"--outdir={tmp_path / 'out'}"
    assert "Cannot use" in fail(*flags, f"--target={tmp_path / 'notes.jpg'}")
    assert "No such file" in fail(*flags, f"--target={tmp_path / 'missing.jpg'}")
    (tmp_path / "target.png").write_bytes((tmp_path / "a.png").read_bytes())
    assert "would be overwritten" in fail(*flags, f"--target={tmp_path / 'target.png'}", f"--outdir={tmp_path}")
    monkeypatch.setitem(weights.PUBLISHED, "vgg16", weights.Published(f"{server.root}/missing", "0"))
    assert "Or use --loss=resnet18" in fail(*flags, f"--target={tmp_path / 'a.png'}")
    with pytest.raises(UserError, match="Use read_target"):
        stylegan.project(generator("sg2_rgb"), np.zeros((3, 32, 32), np.uint8), loss="resnet18")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "pip install av\nOr add --save-video=0" in fail(*flags, f"--target={tmp_path / 'a.png'}")
    assert not list(tmp_path.glob("out/*"))


def test_a_batch_finds_what_each_search_finds_alone():
    G, schedule = generator("sg2_rgb"), Schedule(num_steps=5, w_avg_samples=100)
    targets = list(stylegan.generate(G, range(3)))
    together = stylegan.project_many(G, iter(targets), schedule, batch=2, loss="resnet18", space="w+")
    for target, found in zip(targets, together, strict=True):
        alone = stylegan.project(G, target, schedule, loss="resnet18", space="w+")
        torch.testing.assert_close(found.path, alone.path, atol=2e-3, rtol=0)


def test_a_folder_gets_a_table_of_errors(tmp_path):
    G, out = stylegan.load(network := generator_file(tmp_path, "sg2_rgb")), tmp_path / "out"
    pictures = dict(zip(["=a.png", "b.bmp", "b.png", "more/c.png"], stylegan.generate(G, range(4)), strict=True))
    files = {name: encode(pixels, name[-3:]) for name, pixels in pictures.items()} | {"cut.png": "x", "notes.txt": "x"}
    flags = "project", f"--network={network}", f"--target={write_files(tmp_path / 'in', files)}", "--loss=resnet18"
    assert "cut.png" in succeed(*flags, "--num-steps=3", "--batch=3", f"--outdir={out}")
    with (out / "errors.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["file"] for row in rows] == ["'=a.png", "b.bmp", "b.png", "more/c.png"]
    for row, target, w in zip(rows, pictures.values(), np.load(out / "projected_w.npz")["w"], strict=True):
        assert np.array_equal(pixels_of(out / row["results"] / "target.png"), target)
        assert np.array_equal(np.load(out / row["results"] / "projected_w.npz")["w"][0], w)
        assert float(row["psnr"]) == pytest.approx(psnr(picture(G, w[None]), target), abs=0.01)
        assert float(row["resnet18"]) > 0
    assert "outside it" in fail(*flags, f"--outdir={tmp_path / 'in/out'}")


@pytest.mark.parametrize(
    ("framing", "is_prepared"),
    [
        ({"transform": "pad", "padding": "red"}, False),
        ({"transform": "stretch"}, False),
        ({"transform": "center-crop-wide"}, False),
        ({"transform": "pad", "padding": "red"}, True),
        ({"transform": "center-crop-wide", "size": (16, 8)}, True),
        ({}, True),  # The dataset tool stretches, as the reference's does.
    ],
)
@pytest.mark.long
def test_a_target_is_framed_as_the_data_was(tmp_path, framing, is_prepared):
    photograph = encode(np.random.RandomState(0).randint(0, 256, (30, 36, 3), np.uint8))
    data = write_files(tmp_path / "photos", {"a.png": photograph, "b.png": photograph})
    if is_prepared:
        export_dataset(data, data := tmp_path / "set.zip", **{"size": (16, 16)} | framing)
    small = {"cbase": 64, "cmax": 4, "grid": 1, "batch": 2, "kimg": 0.002, "resolution": 16, "mirror": False}
    run = stylegan.train(data, cfg="tiny", outdir=tmp_path / "runs", **small, **{} if is_prepared else framing)
    stylegan.export(tmp_path / "g.safetensors", stylegan.load(run))
    G, file = stylegan.load(tmp_path / "g.safetensors"), tmp_path / "photos/a.png"
    assert np.array_equal(stylegan.read_target(G, file), pixels_of(run.reals_file))
    assert not np.array_equal(stylegan.read_target(G, file, transform="center-crop"), pixels_of(run.reals_file))
    if not is_prepared:  # Released snapshots have no record of their own, but their dataset's keywords tell.
        del (contents := read_snapshot(run.latest))["G_ema"].framing
        write_snapshot(tmp_path / "old.pkl", contents)
        assert np.array_equal(
            stylegan.read_target(stylegan.load(tmp_path / "old.pkl"), file), pixels_of(run.reals_file)
        )
