"""Style mixing, and directions in W."""

import numpy as np
import pytest
import torch
from generators import generator, generator_file
from helpers import fail, pixels_of, succeed

import stylegan
from stylegan.tools.sampling import sample_w

MODELS = pytest.mark.parametrize(("name", "class_idx"), [("sg2_rgb", None), ("sg3t_cond_gray", 1)])


def assert_close(pixels, expected):
    assert np.abs(pixels.astype(int) - expected).max() <= 1


@MODELS
def test_mixing_takes_the_styles_from_the_column(tmp_path, name, class_idx):
    network, out = generator_file(tmp_path, name), tmp_path / "out"
    flags = "--rows=1,2", "--cols=2,5,6", "--styles=0-2", "--trunc=0.8", f"--class={class_idx}"
    succeed("mix", f"--network={network}", f"--outdir={out}", *flags)
    names = {"grid", "1-1", "2-2", "5-5", "6-6", "1-2", "1-5", "1-6", "2-5", "2-6"}
    assert {path.stem for path in out.iterdir()} == names

    G = stylegan.load(network)
    row, column = stylegan.map_seeds(G, [2, 5], 0.8, class_idx)
    assert_close(pixels_of(out / "2-5.png"), next(stylegan.synthesize(G, torch.cat([column[:3], row[3:]])[None])))
    cells = [np.hsplit(line, 4) for line in np.vsplit(pixels_of(out / "grid.png"), 3)]
    assert not cells[0][0].any()
    for (y, x), name in {(0, 2): "5-5", (2, 0): "2-2", (2, 2): "2-5", (1, 3): "1-6"}.items():
        assert np.array_equal(cells[y][x], pixels_of(out / f"{name}.png"))


def test_styles_beyond_the_network_are_refused(tmp_path):
    flags = "--rows=1", "--cols=2", f"--outdir={tmp_path / 'out'}", "--styles=0-30"
    assert "has the styles 0-" in fail("mix", f"--network={generator_file(tmp_path, 'sg2_rgb')}", *flags)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["sg2_rgb", "sg3t_cond_gray"])
def test_principal_components_are_those_of_w(name):
    G = generator(name)
    ws, directions = sample_w(G).double(), stylegan.find_directions(G, "pca").double()
    _, singular, axes = torch.linalg.svd(ws - ws.mean(0), full_matrices=False)
    torch.testing.assert_close(directions.norm(dim=1), singular / (len(ws) - 1) ** 0.5, rtol=1e-4, atol=1e-6)
    assert torch.cosine_similarity(directions[:3], axes[:3]).abs().min() > 0.9999


@pytest.mark.parametrize("name", ["sg2_rgb", "sg3t_rgb"])
def test_the_closed_form_finds_what_the_style_weights_amplify(name):
    G = generator(name)
    planted = torch.randn(G.w_dim)
    for key, weight in G.synthesis.named_parameters():
        if key.endswith("affine.weight"):
            weight += 3 * torch.randn(len(weight), 1) * planted
    assert torch.cosine_similarity(stylegan.find_directions(G, "sefa")[0], planted, dim=0).abs() > 0.99


@MODELS
def test_generate_applies_edits_to_seeds_and_to_projections(tmp_path, name, class_idx):
    network = generator_file(tmp_path, name)
    G = stylegan.load(network)
    ws = stylegan.map_seeds(G, [3], class_idx=class_idx)
    np.savez(tmp_path / "w.npz", w=ws.numpy())
    flags = "generate", f"--network={network}", f"--outdir={tmp_path}", "--edit=pca0:2", "--edit=sefa1:-1.5:0-2"
    succeed(*flags, "--seeds=3", f"--class={class_idx}")
    succeed(*flags, f"--projected-w={tmp_path / 'w.npz'}")
    (plain,) = stylegan.synthesize(G, ws)
    ws += 2 * stylegan.find_directions(G, "pca")[0]
    ws[:, :3] -= 1.5 * stylegan.find_directions(G, "sefa")[1]
    (edited,) = stylegan.synthesize(G, ws)
    assert np.abs(edited.astype(int) - plain).max() > 5
    assert_close(pixels_of(tmp_path / "seed0003.png"), edited)
    assert_close(pixels_of(tmp_path / "proj00.png"), edited)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("smile:1", "not an edit"),
        ("pca0:nan", "finite"),
        ("pca9999:1", "directions pca0 to"),
        ("pca0:1:99", "styles 0-"),
    ],
)
def test_bad_edits(tmp_path, edit, message):
    flags = f"--network={generator_file(tmp_path, 'sg2_rgb')}", "--seeds=0", f"--outdir={tmp_path / 'out'}"
    assert message in fail("generate", *flags, f"--edit={edit}")
