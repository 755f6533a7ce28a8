import numpy as np
import pytest
import torch
from conformance import SNAPSHOTS, read, snapshot, tensors
from helpers import fail, pixels_of, succeed
from runs import run_script

import stylegan


@pytest.fixture
def network(tmp_path):
    def flags(name):
        (tmp_path / "a.pkl").write_bytes(read(f"networks/{name}.pkl"))
        return f"--network={tmp_path / 'a.pkl'}", f"--outdir={tmp_path / 'out'}", "--device=cpu"

    return flags


def assert_same_pictures(got, expected):
    difference = np.abs(np.stack(got).astype(int) - np.asarray(expected))
    assert np.stack(got).shape == expected.shape
    assert difference.max() <= 1
    assert difference.mean() <= 0.01


@pytest.mark.parametrize("command", ["png", "png_options"])
@pytest.mark.parametrize("name", SNAPSHOTS)
def test_seeds_give_the_references_pictures(name, command, network, tmp_path):
    spec = SNAPSHOTS[name]["commands"][command]
    succeed("generate", *network(name), *spec["args"])
    files = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in files] == spec["files"]
    assert_same_pictures([pixels_of(path) for path in files], tensors(f"networks/{name}.safetensors")[command])


@pytest.mark.parametrize("script", ["generate.py", "gen_images.py"])
def test_scripts_make_a_grid(script, network, tmp_path):
    """test_console.py runs generate.py in a process of its own, from another folder."""
    run_script(script, *network("sg2_rgb"), "--seeds=4,0-1", "--grid", "--batch=2")
    a, b, c = (pixels_of(tmp_path / f"out/seed{seed:04d}.png") for seed in (4, 0, 1))
    assert np.array_equal(pixels_of(tmp_path / "out/grid.png"), np.vstack([np.hstack([a, b]), np.hstack([c, 0 * c])]))


def test_projected_w(network, tmp_path):
    data = tensors("networks/sg2_rgb.safetensors")
    np.savez(tmp_path / "w.npz", w=data["ws"].numpy())
    succeed("generate", *network("sg2_rgb"), f"--projected-w={tmp_path / 'w.npz'}")
    expected = (data["img_const"] * 127.5 + 128).clamp(0, 255).byte().permute(0, 2, 3, 1)
    assert_same_pictures([pixels_of(tmp_path / f"out/proj{index:02d}.png") for index in range(2)], expected)
    assert "takes w of shape [N, 16," in fail("generate", *network("sg3t_rgb"), f"--projected-w={tmp_path / 'w.npz'}")


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("sg2_rgb", [], "Give --seeds"),
        ("sg2_rgb", ["--seeds=5-2"], "nor a rising range"),
        ("sg2_rgb", ["--seeds=4294967296"], "a number from 0 to 4294967295"),
        ("sg2_rgb", ["--seeds=1", "--trunc=nan"], "not a finite number"),
        ("sg2_rgb", ["--seeds=1", "--network=nowhere.pkl"], "Cannot open nowhere.pkl"),
        ("sg2_rgb", ["--projected-w=nowhere.npz"], "Cannot read nowhere.npz"),
        ("sg3t_rgb", ["--seeds=1", "--translate=1"], "not two numbers"),
        ("sg3t_cond_gray", ["--seeds=1"], "Choose a --class from 0 to 3"),
        ("sg3t_cond_gray", ["--seeds=1", "--class=4"], "Choose a --class from 0 to 3"),
    ],
)
def test_mistakes_are_explained_and_write_nothing(name, flags, message, network, tmp_path):
    assert message in fail("generate", *network(name), *flags)
    assert not (tmp_path / "out").exists()


def test_flags_that_do_not_apply_earn_a_warning(network):
    output = succeed("generate", *network("sg2_rgb"), "--seeds=0", "--class=1", "--rotate=5")
    assert "--class is ignored" in output
    assert "--rotate are ignored" in output


def test_the_library_leaves_the_network_as_it_was():
    G = snapshot("sg3t_rgb")["G_ema"].requires_grad_(True)
    before = G.synthesis.input.transform.clone()
    pictures = stylegan.generate(G, range(3), rotate=30, batch=2)
    assert next(pictures).shape == (32, 32, 3)
    assert torch.is_grad_enabled()
    assert torch.equal(G.synthesis.input.transform, before)
