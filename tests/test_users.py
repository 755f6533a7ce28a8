"""People who come from elsewhere, each from their own command to images."""

import json

import numpy as np
import other_formats
import pytest
import torch
from helpers import ROOT, fail, npy, photographs, pixels_of, succeed, write_files
from runs import only_run, run_script, statistics

from stylegan.data import DEMO
from stylegan.formats.snapshot import read_snapshot

SMALL = "--cbase=256", "--cmax=8", "--device=cpu"


def small_grid(folder):
    """The default grid has 1,024 cells, which take longer to draw than these runs train."""
    (folder / "grid.toml").write_text("grid = 2")
    return f"--config={folder / 'grid.toml'}"


def sample(run, folder):
    succeed("generate", f"--network={run}", "--seeds=0-1", f"--outdir={folder}")
    first, second = (pixels_of(folder / f"seed000{seed}.png") for seed in (0, 1))
    assert not np.array_equal(first, second)
    return first


def test_the_references_stylegan3_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_script("dataset_tool.py", f"--source={DEMO}", "--dest=datasets/faces.zip", "--resolution=16x16")
    command = "--outdir=runs --cfg=stylegan3-t --data=datasets/faces.zip --gpus=1 --batch=32 --gamma=8.2 --mirror=1"
    (tmp_path / "a.toml").write_text("grid = 2\ng_layers = 3")
    run_script("train.py", *command.split(), *SMALL, "-c", "a.toml", "--kimg=0.032", "--metrics=none")
    run = only_run(tmp_path)
    assert run.name == "00000-stylegan3-t-faces-gpus1-batch32-gamma8.2"
    options = json.loads((run / "training_options.json").read_text())
    assert options["training_set_kwargs"]["xflip"]
    assert options["loss_kwargs"]["r1_gamma"] == 8.2
    assert sample(run, tmp_path).shape[:2] == (16, 16)


@pytest.mark.slow
def test_mmgeneration_fine_tuning_with_scores_on_few_pictures(tmp_path):
    (source := tmp_path / "iter_800000.pth").write_bytes(other_formats.file("mmgen_stylegan2.pth"))
    data = photographs(tmp_path / "photos", 40)
    flags = "--aug=noaug --mirror=1 --batch=4 --kimg=0.008 --metrics=fd_resnet18,kd_resnet18 --metric-samples=40"
    succeed(
        "train", f"--resume={source}", f"--data={data}", f"--outdir={tmp_path / 'runs'}", "--device=cpu", *flags.split()
    )
    run = only_run(tmp_path)
    during = json.loads((run / "metric-fd_resnet18.jsonl").read_text().splitlines()[-1])["results"]["fd_resnet18"]
    assert 0 < during < np.inf
    scoring = (
        "metrics",
        f"--network={max(run.glob('network-snapshot-*'))}",
        "--metrics=fd_resnet18",
        "--metric-samples=40",
    )
    afterwards = next(json.loads(line) for line in succeed(*scoring).splitlines() if line.startswith('{"results"'))
    assert afterwards["results"]["fd_resnet18"] == pytest.approx(during, rel=1e-3)
    assert sample(run, tmp_path).shape == (32, 32, 3)


@pytest.mark.slow
def test_a_batchnorm_discriminator_on_two_ranks(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    command = "train", "-c", "examples/multiscale.toml", f"--outdir={tmp_path / 'runs'}", "--resolution=16", "--cmax=4"
    succeed(*command, "--gpus=2", "--kimg=0.032", "--device=cpu", "--metrics=none")
    run = only_run(tmp_path)
    assert statistics(run)[-1]["Loss/r1_penalty"]["mean"] > 0
    snapshot = run / "network-snapshot-000000.pkl"
    assert "Note" not in succeed("generate", f"--network={snapshot}", "--seeds=0", f"--outdir={tmp_path}")
    assert "or its --config again, or let the run import it with --trust-code" in fail("train", "-n", f"--resume={run}")
    succeed("train", "-n", f"--resume={run}", "--trust-code")
    assert "no discriminator" not in succeed(
        *command, f"--resume={snapshot}", "--kimg=0.008", "--dlr=0", "--metrics=none"
    )
    before, after = (read_snapshot(path)["D_state"] for path in sorted(tmp_path.glob("runs/*/*.pkl")))
    assert torch.equal(*(state["critics.0.0.parametrizations.weight.original"] for state in (before, after)))


def test_diffaugment_from_a_url(server, tmp_path):
    server.files = {"100-shot-faces.zip": DEMO.read_bytes()}
    flags = f"--outdir={tmp_path / 'runs'}", f"--data={server.root}/100-shot-faces.zip", "--gpus=1", "--cfg=low_shot"
    succeed("train", *flags, *SMALL, small_grid(tmp_path), "--resolution=16", "--kimg=0.008", "--metrics=none")
    run = only_run(tmp_path)
    options = json.loads((run / "training_options.json").read_text())
    assert options["loss_kwargs"]["diffaugment"] == "color,translation,cutout"
    assert not options.get("augment_kwargs")
    assert sample(run, tmp_path).shape[:2] == (16, 16)


def test_npy_files_named_by_a_json_file(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 3, 16, 16), np.uint8)
    write_files(tmp_path / "maps", {"a.npy": npy(pixels)})
    (tmp_path / "maps.json").write_text(
        json.dumps({"pathDB": "maps", "config": {"miniBatchSize": 2, "dimLatentVector": 8}})
    )
    flags = f"--outdir={tmp_path / 'runs'}", "--kimg=0.002", "--cfg=tiny", "--resolution=16", "--mirror=0"
    succeed("train", "-c", tmp_path / "maps.json", *SMALL, *flags)
    run = only_run(tmp_path)
    assert np.array_equal(pixels_of(run / "reals.png")[:16, :16], pixels[0].transpose(1, 2, 0))
    assert sample(run, tmp_path).shape == (16, 16, 3)
