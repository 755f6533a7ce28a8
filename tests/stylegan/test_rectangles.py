"""Images that are not square: in the networks, the data, every tool, fine-tuning, and other forks' files."""

import copy
import io
import json
import pickle

import numpy as np
import pytest
import torch
from conformance import error
from helpers import Calls, encode, fail, pixels_of, succeed, write_files
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import SMALL, assert_same_state, flags, only_run

import stylegan
from dnnlib.errors import UserError
from stylegan import adaptation
from stylegan._shapes import ImageShape, as_size, base_of, check_size, map_size, nearest_sizes, network_keywords
from stylegan.augment import AugmentPipe
from stylegan.formats.snapshot import read_snapshot
from stylegan.networks import stylegan2, stylegan3
from stylegan.networks.discriminator import Discriminator
from torch_utils.persistence import Persistent

FAMILIES = {"stylegan2": {}, "stylegan3": {"cfg": "stylegan3-t", "g_layers": 3}}


def generator(family, resolution=16, **options):
    module, depth = (stylegan3, {"num_layers": 4}) if family == "stylegan3" else (stylegan2, {})
    return module.Generator(8, 0, 8, resolution, 3, channel_max=4, **depth, **options).eval().requires_grad_(False)


def draw(G):
    return G(torch.ones(1, 8).cumsum(1) - 3, noise_mode="const")


@pytest.mark.parametrize(
    ("size", "resolution", "base"),
    [
        ("1280x768", 1024, [3, 5]),
        ("640 X 384", 512, [3, 5]),
        ((40, 24), 32, [3, 5]),
        ("512\u00d71024", 1024, [4, 2]),
        ("1024x576", 256, [9, 16]),
        (96, 128, [3, 3]),
        ("256x256", 256, None),
    ],
)
def test_sizes_become_a_base_and_a_nominal_resolution(size, resolution, base):
    keywords = network_keywords(ImageShape(3, *as_size(size)[::-1]))
    assert (keywords["img_resolution"], keywords.get("init_res")) == (resolution, base)


@settings(max_examples=30)
@given(st.integers(16, 3000), st.floats(0.4, 2.5))
def test_the_sizes_that_are_suggested_can_be_built_and_are_near(width, aspect):
    size = width, round(width * aspect) + 2
    for near in nearest_sizes(size):
        check_size(near)
        assert map_size(network_keywords(ImageShape(3, *near[::-1]))["img_resolution"], base_of(near)) == near[::-1]
        assert all(0.6 < new / old < 1.6 for new, old in zip(near, size, strict=True))


def test_other_sizes_are_refused_with_the_nearest():
    assert "nearest such sizes are 1792x1024, 2048x1152" in fail("train", "-n", "--data=demo", "--resolution=1920x1080")
    assert "must be a side such as 256" in fail("train", "-n", "--data=demo", "--resolution=640x")
    assert "black bars" in fail("train", "-n", "--data=demo", "--resolution=40x24", "--transform=center-crop-wide")


def test_stylegan3_only_shows_more_of_its_plane():
    square, wide = generator("stylegan3", 32), generator("stylegan3", 32, init_res=[3, 5])
    adaptation.adapt(square, wide)
    assert wide.image_shape == draw(wide).shape[1:] == (3, 24, 40)
    assert error(draw(wide)[..., 8:16, 12:28], draw(square)[..., 12:20, 8:24]) < 1e-3
    still, moved = (next(stylegan.generate(wide, [0], translate=(x, 0))).astype(int) for x in (0, 0.1))
    assert np.abs(moved[8:16, 16:28] - still[8:16, 12:24]).max() <= 1  # A tenth of its width.


def test_a_discriminator_keeps_its_verdict_on_features_that_are_the_same_everywhere():
    square, wide = (Discriminator(0, 8, 3, channel_max=4, init_res=base) for base in ([4, 4], [8, 4]))
    adaptation.adapt(square, wide)
    features = torch.randn(2, 4, 1, 1)
    assert error(*(D.b4.fc(features.expand(-1, -1, *D.init_res).flatten(1)) for D in (wide, square))) < 1e-5


def test_augmentation_keeps_the_axes_apart():
    """Away from the borders, the middle of a wide image is treated as that square alone would be."""
    images, pipe = torch.rand(1, 3, 32, 48), AugmentPipe(xflip=1, rotate90=1, scale=1, rotate=1, aniso=1)
    wide, square = (pipe(part, debug_percentile=0.7) for part in (images, images[..., 8:40]))
    assert error(wide[..., 12:20, 20:28], square[..., 12:20, 12:20]) < 1e-3 < error(wide, images)


def photos(folder, sizes):
    random = np.random.default_rng(0)
    pixels = (random.integers(0, 256, (height, width, 3), np.uint8) for width, height in sizes)
    return write_files(folder, {f"{index}.png": encode(image) for index, image in enumerate(pixels)})


def test_a_crop_that_discards_much_is_announced(tmp_path):
    wide, mixed = photos(tmp_path / "wide", [(80, 48)] * 3), photos(tmp_path / "mixed", [(80, 40), (40, 80)] * 2)
    note = "cropping to 32x32 discards 40% of a typical image. --resolution=40x24 would keep 100%"
    assert note in succeed("train", "-n", f"--data={wide}")
    assert "cropping to" not in succeed("train", "-n", f"--data={wide}", "--resolution=32")
    assert "--transform=pad keeps them whole" in succeed("info", mixed)

    succeed("dataset", f"--source={wide}", f"--dest={tmp_path / 'wide.zip'}", "--resolution=40x24")
    output = succeed("train", "-n", f"--data={tmp_path / 'wide.zip'}")
    assert '"resolution": "40x24"' in output
    assert f'"r1_gamma": {0.0002 * (40 * 24) / 32}' in output


@pytest.mark.parametrize("family", [pytest.param("stylegan2", marks=pytest.mark.slow), "stylegan3"])
@pytest.mark.long
def test_a_wide_run_resumes_and_every_tool_takes_it(family, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, size = photos(tmp_path / "photos", [(50, 30)] * 12), {"resolution": "40x24", **FAMILIES[family]}
    succeed("train", *flags(tmp_path / "whole", data=str(data), kimg=0.016, **size))
    succeed("train", *flags(tmp_path, data=str(data), kimg=0.008, **size))
    succeed("train", f"--resume={(run := only_run(tmp_path))}", "--kimg=0.016", "--resolution=40X24")
    assert_same_state(run, only_run(tmp_path / "whole"))
    assert pixels_of(run / "reals.png").shape == pixels_of(run / "fakes000000.png").shape == (48, 80, 3)

    for name in ("a.safetensors", "a.pkl"):
        succeed("export", f"--network={run}", f"--dest={name}")
    expected = draw(stylegan.load(run))
    assert all(torch.equal(draw(stylegan.load(name)), expected) for name in ("a.safetensors", "a.pkl"))

    network = "--network=a.safetensors"  # It loads faster than a pickle.
    assert "40x24 px" in succeed("info", stylegan.Run(run).latest)
    succeed("generate", network, "--seeds=0-3", "--grid", "--outdir=out")
    succeed("mix", network, "--rows=0", "--cols=1,2", "--styles=0", "--outdir=mix")
    succeed("video", network, "--seeds=0,1", "--w-frames=2", "--output=a.gif")
    fitting = "--loss=resnet18", "--num-steps=2", "--fit-noise=1", "--save-video=0"
    succeed("project", network, f"--target={data / '0.png'}", "--outdir=found", *fitting)
    shapes = [pixels_of(path).shape[:2] for path in ("out/grid.png", "mix/grid.png", "a.gif", "found/proj.png")]
    assert shapes == [(48, 80), (48, 120), (24, 40), (24, 40)]
    succeed("spectra", "calc", f"--source={run}", "--num=2", "--mean=128", "--std=64", "--dest=a.npz")
    succeed("spectra", "heatmap", "a.npz", "--save=a.png")

    names = "kd_resnet18,memorisation" + ",eqt50k_int" * (family == "stylegan3")
    lines = succeed("metrics", f"--network={run}", f"--metrics={names}", "--metric-samples=10").splitlines()
    results = {key: v for line in lines if line.startswith("{") for key, v in json.loads(line)["results"].items()}
    assert list(results) == names.replace("memorisation", "memorisation,memorisation_baseline").split(",")
    assert results.get("eqt50k_int", 99) > 40  # With the axes confused, it would compare unrelated pixels.

    assert "rosinality's code has no generator" in fail("export", network, "--dest=a.pt")
    assert not (tmp_path / "a.pt").exists()


def test_a_spectrum_has_one_scale_for_both_axes():
    waves = torch.cos(torch.arange(40.0) * torch.pi / 2), torch.cos(torch.arange(24.0) * torch.pi / 2)[:, None]
    power = stylegan.average_spectrum([(waves[0] + waves[1])[None]], 0, 1, interp=1).power
    assert power[0, :20].argmax() == power[:20, 0].argmax() == 10


@pytest.mark.slow
def test_onnx_holds_a_rectangle(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    stylegan.export(tmp_path / "a.onnx", generator("stylegan2", 8, init_res=[3, 5]))
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx", providers=["CPUExecutionProvider"])
    assert session.get_outputs()[0].shape[1:] == [3, 6, 10]


@pytest.mark.parametrize(
    ("family", "size", "resolution"),
    [("stylegan2", "32x16", 16), ("stylegan3", "20x12", 16), ("stylegan2", "10x8", 8), ("stylegan3", "10x8", 8)],
)
@pytest.mark.slow
def test_a_square_model_is_fine_tuned_on_wide_pictures(family, size, resolution, tmp_path, monkeypatch):
    monkeypatch.setattr(adaptation.imitation, "_STEPS", 2)
    brief = SMALL | FAMILIES[family] | {"outdir": tmp_path, "kimg": 0.004, "data": photos(tmp_path / "a", [(30, 20)])}
    square = stylegan.train(**brief | {"resolution": 16})
    wide = stylegan.train(**brief | {"resolution": size, "resume": square.latest, "glr": 0, "dlr": 0})
    G = stylegan.load(wide)
    assert (G.image_shape.size, G.img_resolution) == (as_size(size), resolution)
    if size == "32x16":  # Every layer is kept, and the constant is stretched.
        assert torch.equal(G.synthesis.b4.const[..., ::2], stylegan.load(square).synthesis.b4.const)
    again = stylegan.train(**brief | {"resolution": None, "resume": wide.latest})
    assert (stylegan.load(again).init_res, read_snapshot(again)["D"].init_res) == (G.init_res, G.init_res)


def as_a_fork_writes_it(contents, rewrite):
    """`rewrite(module, keywords)` gives the keywords that the fork's class has, which it keeps as attributes too."""

    class Writer(pickle.Pickler):
        def reducer_override(self, module):
            if not isinstance(module, Persistent):
                return NotImplemented
            function, (record,) = module.__reduce_ex__(4)
            state, keywords = dict(record["state"]), copy.deepcopy(record["state"]["_init_kwargs"])
            keywords.pop("init_res", None), state.pop("init_res", None)
            added = rewrite(module, keywords)
            state |= added | {"_init_kwargs": keywords | added}
            return Calls(function, record | {"state": state, "module_src": "# A fork."}).call

    Writer(file := io.BytesIO()).dump(contents)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("base", [[3, 5], [4, 4]])
def test_eps696s_models_open(base):
    G = generator("stylegan2", init_res=base)
    classes = stylegan2.Generator, stylegan2.SynthesisNetwork, stylegan2.SynthesisBlock, stylegan2.SynthesisLayer
    file = as_a_fork_writes_it({"G_ema": G}, lambda module, _: {"init_res": base} if type(module) in classes else {})
    opened = read_snapshot(file)["G_ema"]
    assert torch.equal(draw(opened), draw(G))
    assert opened.init_kwargs.get("init_res") == (None if base == [4, 4] else base)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.long
def test_stylegan_humans_models_open_and_can_be_exported(family, tmp_path):
    G = generator(family, init_res=[4, 2], **({"margin_size": [5, 10]} if family == "stylegan3" else {}))
    D = Discriminator(0, 16, 3, channel_max=4, init_res=[4, 2])

    def rewrite(module, keywords):
        keywords.pop("margin_size", None)
        keywords |= {name: keywords[name][1] for name in ("in_size", "out_size") if name in keywords}
        has_flag = type(module).__name__.startswith(("Generator", "Synthesis", "Discriminator"))
        return {"square": False} if has_flag else {}

    opened = read_snapshot(as_a_fork_writes_it({"G_ema": G, "D": D}, rewrite))
    assert family == "stylegan2" or opened["G_ema"].synthesis.layer_names[0] == "L0_18_4"
    assert torch.equal(opened["D"](draw(opened["G_ema"])), D(draw(G)))
    for name in ("a.pkl", "a.safetensors"):
        stylegan.export(tmp_path / name, opened["G_ema"])
        assert torch.equal(draw(stylegan.load(tmp_path / name)), draw(G))
    data = photos(tmp_path / "photos", [(20, 30)])
    run = stylegan.train(data, resume=tmp_path / "a.pkl", batch=2, kimg=0.002, metrics=[], outdir=tmp_path, grid=2)
    assert stylegan.load(run).image_shape == (3, 16, 8)


def test_a_base_that_does_not_fit_the_tensors_is_refused():
    file = as_a_fork_writes_it({"G_ema": generator("stylegan2", init_res=[3, 5])}, lambda *_: {})
    with pytest.raises(UserError, match="not a standard StyleGAN2"):
        read_snapshot(file)
