"""With the real ResNet-18. LPIPS, whose weights are random in tests, is tried in `test_detectors.py`."""

import importlib.util
import math

import av
import numpy as np
import pytest
import torch
from conformance import snapshot
from helpers import ROOT, encode, fail, model_file, pixels_of, succeed

import stylegan
from dnnlib.errors import UserError
from stylegan.networks import stylegan2
from stylegan.perception import weights
from stylegan.tools.projection import Schedule, psnr, search


def picture(G, ws):
    return next(stylegan.synthesize(G, ws))


@pytest.mark.parametrize("family", ["stylegan2", "stylegan3"])
def test_a_models_own_picture_is_recovered(family):
    """The StyleGAN3 has seen 6 kimg of the demo's faces. An untrained one's pictures vary too wildly for descent."""
    trained = ROOT / "tests/emoji-stylegan3.safetensors"
    G = stylegan.load(trained) if family == "stylegan3" else snapshot("sg2_rgb")["G_ema"]
    (target,) = stylegan.generate(G, [1])
    before = {key: tensor.clone() for key, tensor in G.state_dict().items()}
    found = stylegan.project(G, target, Schedule(num_steps=150), loss="resnet18")
    assert psnr(picture(G, found.path[:1]), target) < 25 < 30 <= psnr(picture(G, found.ws), target)
    assert torch.equal(found.ws[:, 0], found.ws[:, -1])
    torch.testing.assert_close(G.state_dict(), before, atol=0, rtol=0)


def test_the_command_writes_what_generate_reads(tmp_path):
    network, out = model_file(tmp_path, "sg2_rgb"), tmp_path / "out"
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
    assert search._structure(torch.ones(32, 32)) == 2 * 3
    assert search._structure(torch.randn(64, 64)) < 0.01


def test_mistakes_show_before_the_search(tmp_path, server, monkeypatch):
    (tmp_path / "a.png").write_bytes(encode(np.zeros((9, 9, 3), np.uint8)))
    (tmp_path / "notes.jpg").write_text("text")
    flags = "project", f"--network={model_file(tmp_path, 'sg2_rgb')}", f"--outdir={tmp_path / 'out'}"
    assert "Cannot use" in fail(*flags, f"--target={tmp_path / 'notes.jpg'}")
    assert "No such file" in fail(*flags, f"--target={tmp_path / 'missing.jpg'}")
    (tmp_path / "target.png").write_bytes((tmp_path / "a.png").read_bytes())
    assert "would be overwritten" in fail(*flags, f"--target={tmp_path / 'target.png'}", f"--outdir={tmp_path}")
    monkeypatch.setitem(weights.PUBLISHED, "vgg16", weights.Published(f"{server.root}/missing", "0"))
    assert "Or use --loss=resnet18" in fail(*flags, f"--target={tmp_path / 'a.png'}")
    with pytest.raises(UserError, match="Use read_target"):
        stylegan.project(snapshot("sg2_rgb")["G_ema"], np.zeros((3, 32, 32), np.uint8), loss="resnet18")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "pip install av\nOr add --save-video=0" in fail(*flags, f"--target={tmp_path / 'a.png'}")
    assert not list(tmp_path.glob("out/*"))
