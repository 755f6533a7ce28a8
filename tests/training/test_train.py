import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, encode, fail, pixels_of, python, succeed, write_dataset, write_files
from runs import statistics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stylegan.formats.snapshot import read_snapshot
from training.config.plan import plan_run
from training.config.presets import load_settings
from training.reports.forecast import forecast
from training.training_loop import training_loop

TINY = {"cbase": 128, "cmax": 8, "z_dim": 16, "w_dim": 16, "grid": 3, "device": "cpu", "metrics": "none"}


@pytest.fixture
def tiny(tmp_path):
    """Flags for networks that train in a moment."""
    (tmp_path / "tiny.json").write_text(json.dumps(TINY))
    return f"--config={tmp_path / 'tiny.json'}", f"--outdir={tmp_path / 'runs'}"


def newest(tmp_path):
    return max((tmp_path / "runs").iterdir())


def last_snapshot(tmp_path):
    return max(newest(tmp_path).glob("*.pkl"))


def test_a_run_writes_the_references_directory(tiny, plots, tmp_path):
    (tmp_path / "runs/00041-earlier").mkdir(parents=True)
    data = write_dataset(tmp_path / "shapes.zip", 8)
    output = succeed("train", *tiny, f"--data={data}", "--batch=100", "--kimg=1.1", "--tick=0.45", "--snap=5")
    run = newest(tmp_path)
    assert run.name == "00042-auto-shapes-gpus1-batch100-gamma0.0004"
    assert sorted(path.name for path in run.iterdir() if "tfevents" not in path.name and path.name[0] != ".") == [
        *("checkpoint-0000000100.safetensors", "checkpoint-0000001100.safetensors"),
        *("curves.png", "data-fingerprint.npz", "fakes000000.png", "fakes000001.png", "fakes_init.png", "log.txt"),
        *("network-snapshot-000000.pkl", "network-snapshot-000001.pkl", "reals.png", "settings.json", "stats.jsonl"),
        "training_options.json",
    ]
    assert json.loads((run / "training_options.json").read_text())["run_dir"] == str(run)

    log = (run / "log.txt").read_text()
    fields = "time .+ sec/tick .+ sec/kimg .+ maintenance .+ cpumem .+ gpumem .+ reserved .+ augment"
    assert re.findall(rf"^tick (\d) +kimg (\S+) +{fields} ", log, re.MULTILINE) == [
        ("0", "0.1"),
        ("1", "0.6"),
        ("2", "1.1"),
    ]
    assert "%|" not in output

    first, second, _ = statistics(run)
    assert (first["Loss/G/loss"]["num"], second["Loss/G/loss"]["num"]) == (100, 500)
    assert second["Loss/r1_penalty"] == first["Loss/r1_penalty"]
    assert {"Timing/Gmain", "Timing/Greg", "Timing/Dmain", "Timing/Dreg", "Loss/pl_penalty", "timestamp"} < first.keys()
    board = EventAccumulator(str(run)).Reload()
    assert set(board.Tags()["scalars"]) == first.keys() - {"timestamp"}
    assert [image.step for image in board.Images("Images/fakes")] == [0, 1]


@pytest.mark.parametrize(
    ("preset", "channels", "flags"),
    [
        ("stylegan2", 4, ["--batch=5", "--augpipe=bgcfnc", "--resolution=32", "--workers=1"]),
        ("stylegan3-t", 1, ["--batch=4", "--batch-gpu=2", "--cond=1", "--freezed=2"]),
        ("stylegan3-r", 3, ["--batch=1", "--kimg=0.002", "--aug=fixed", "--precision=bf16"]),
        ("cifar", 3, ["--batch=5", "--aug=noaug", "--cond=1"]),
    ],
)
def test_train_then_generate(preset, channels, flags, tiny, tmp_path):
    data = write_dataset(tmp_path / "shapes", channels=channels, classes=2)
    succeed("train", *tiny, f"--data={data}", f"--cfg={preset}", "--kimg=0.006", *flags)
    run = newest(tmp_path)
    assert all(np.isfinite(entry["mean"]) for name, entry in statistics(run)[-1].items() if name != "timestamp")
    assert not np.array_equal(pixels_of(run / "fakes_init.png"), pixels_of(run / "fakes000000.png"))
    assert pixels_of(run / "reals.png").shape[2] == channels
    succeed("generate", f"--network={last_snapshot(tmp_path)}", "--seeds=0", "--class=1", f"--outdir={tmp_path}")
    assert pixels_of(tmp_path / "seed0000.png").shape[2] == channels


def test_fine_tuning_starts_from_the_snapshot_and_leaves_frozen_layers(tiny, tmp_path):
    flags = *tiny, f"--data={write_dataset(tmp_path / 'shapes.zip')}", "--batch=4", "--kimg=0.008"
    succeed("train", *flags)
    source, grid = last_snapshot(tmp_path), pixels_of(newest(tmp_path) / "fakes000000.png")
    succeed("train", *flags, f"--resume={source}", "--freezed=2")
    assert np.array_equal(pixels_of(newest(tmp_path) / "fakes_init.png"), grid)
    before, after = (read_snapshot(path)["D"].b16 for path in (source, last_snapshot(tmp_path)))
    assert torch.equal(after.conv0.weight, before.conv0.weight)
    assert not torch.equal(after.conv1.weight, before.conv1.weight)

    assert "which has --cmax=8" in fail("train", *flags, f"--resume={source}", "--cmax=4")
    assert len(list((tmp_path / "runs").iterdir())) == 2


def test_classes_are_named_after_their_folders(tiny, tmp_path):
    photograph = encode(np.zeros((12, 20, 3), np.uint8), "jpeg")
    data = write_files(tmp_path / "my flowers", {"roses/a.jpg": photograph, "tulips/a.jpg": photograph})
    succeed("train", *tiny, f"--data={data}", "--cond=1", "--batch=2", "--kimg=0.002", "--workers=1")
    assert "2 classes: roses (1), tulips (1)" in (newest(tmp_path) / "log.txt").read_text()

    def drawn(name):
        succeed("generate", *sampling, f"--class={name}")
        return pixels_of(tmp_path / "seed0000.png").tolist()

    sampling = f"--network={last_snapshot(tmp_path)}", "--seeds=0", f"--outdir={tmp_path}"
    assert drawn("tulips") == drawn(1) != drawn("roses")
    assert "or one of roses, tulips" in fail("generate", *sampling, "--class=daisies")


def test_data_can_come_from_a_url(tiny, server, cache, tmp_path):
    server.files = {"shapes.zip": write_dataset(tmp_path / "shapes.zip").read_bytes()}
    flags = tiny[0], f"--outdir={tmp_path / 'my runs'}", f"--data={server.root}/shapes.zip?dl=1", "--gpus=1"
    assert "does not download" in succeed("train", *flags, "-n")
    assert (server.sent, cache.exists()) == (0, False)
    succeed("train", *flags, "--batch=2", "--kimg=0.002")
    assert list(tmp_path.glob("my runs/00000-auto-shapes-*/*.pkl"))
    assert server.sent == len(server.files["shapes.zip"])


def test_a_seed_fixes_the_run_whatever_is_reported(tiny, tmp_path):
    def weights(*flags):
        succeed("train", *tiny, "--data=demo", "--resolution=8", "--batch=4", "--kimg=0.012", *flags)
        return read_snapshot(last_snapshot(tmp_path))["G"].synthesis.b4.const

    assert torch.equal(first := weights(), weights("--tick=0.004", "--snap=1", "--workers=1"))
    assert not torch.equal(first, weights("--seed=1"))


@pytest.mark.slow
def test_two_processes_share_the_batch(tiny, tmp_path):
    python(ROOT / "train.py", *tiny, "--data=demo", "--resolution=8", "--gpus=2", "--batch=8", "--kimg=0.04")
    assert [tick["Loss/D/loss"]["num"] for tick in statistics(newest(tmp_path))] == [8, 32]
    assert (newest(tmp_path) / "log.txt").read_text().count("tick 1 ") == 1


def test_the_loop_can_be_called_watched_and_stopped(tmp_path):
    options = plan_run(load_settings(data="demo", resolution=8, batch=100, tick=0.5, **TINY)).options
    seen = []
    training_loop(
        run_dir=str(tmp_path), **options, progress_fn=lambda *now: seen.append(now), abort_fn=lambda: len(seen) == 3
    )
    assert seen == [(0, 25000), (0, 25000), (0, 25000), (1, 25000)]
    assert (tmp_path / "network-snapshot-000001.pkl").exists()


def test_a_run_of_days_says_so_and_names_a_smaller_preset():
    assert re.search(r"roughly 12 days \(CPU\).*--cfg=quick", forecast(12 * 86400, 25000, "CPU"), re.DOTALL)
    assert forecast(200, 30, "CPU") == "Training for 30 kimg should take roughly 3m 20s (CPU)."


@pytest.mark.skipif("STYLEGAN_TEST_DATA" not in os.environ, reason="STYLEGAN_TEST_DATA does not name the photographs")
@pytest.mark.slow
def test_stylegan3_trains_on_photographs_with_ada(tiny, tmp_path):
    data = Path(os.environ["STYLEGAN_TEST_DATA"], "data/sunflowers-64.zip")
    flags = "--cfg=stylegan3-t --gpus=1 --batch=8 --gamma=0.5 --mirror=1 --cbase=512 --kimg=0.16 --target=0"
    succeed("train", *tiny, f"--data={data}", *flags.split())
    assert read_snapshot(last_snapshot(tmp_path))["augment_pipe"].p > 0
