import csv
import json
import re
import shutil

import numpy as np
import pytest
from helpers import fail, pixels_of, succeed, write_dataset

import stylegan
from stylegan.tools.projection import psnr
from training.reports import curves

SMALL = {"cbase": 64, "cmax": 4, "z_dim": 8, "w_dim": 8, "grid": 2, "batch": 4, "aug": "noaug", "metrics": "none"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparison")
    data = write_dataset(folder / "data.zip", 8)
    made = [
        stylegan.train(data, outdir=folder / "runs", kimg=0.008, seed=n, gamma=n, cfg="tiny", resolution=8, **SMALL)
        for n in (1, 2)
    ]
    for run, values in zip(made, ([9, 5, 7], [8, 6, 4]), strict=True):
        for metric in ("kd_resnet18", "is50k", "memorisation"):
            records = [{"metric": metric, "kimg": kimg, "results": {metric: v}} for kimg, v in enumerate(values)]
            run.score_file(metric).write_text("".join(json.dumps(record) + "\n" for record in records))
    shutil.copy(made[1].latest, made[0].best_file)
    return made


def test_the_table_has_what_differs_and_the_best_scores(runs):
    comparison = stylegan.compare([runs[0].path.parent], seeds=[3])
    assert comparison.runs == {"A": runs[0], "B": runs[1]}
    assert {title: cells for title, cells in comparison.table.items() if "trained" not in title} == {
        "seed": ["1", "2"],
        "gamma": ["1", "2"],
        "best kd_resnet18": ["5 at 1 kimg", "4 at 2 kimg"],
        "best is50k": ["9 at 0 kimg", "8 at 0 kimg"],
        "last memorisation": ["7 at 2 kimg", "4 at 2 kimg"],
    }
    (panel,) = (axes for axes in comparison.curves.axes if axes.get_title() == "kd_resnet18")
    assert {line.get_label(): list(line.get_ydata()) for line in panel.lines} == {"A": [9, 5, 7], "B": [8, 6, 4]}


def test_the_command_draws_the_same_seeds_with_each_run(runs, tmp_path):
    output = succeed("compare", runs[0], f"{runs[0]}:best", "--seeds=4,2", "--by=hours", f"--outdir={tmp_path}")
    assert re.search("best kd_resnet18 +5 at 1 kimg", output)
    for strip, run in zip(np.split(pixels_of(tmp_path / "samples.png"), 2), runs, strict=True):
        assert np.array_equal(strip[20::16, ::16], np.hstack(list(stylegan.generate(stylegan.load(run), [4, 2]))))
    with (tmp_path / "table.csv").open(encoding="utf-8-sig") as file:
        assert ["best is50k", "9 at 0 kimg", "9 at 0 kimg"] in list(csv.reader(file))
    assert pixels_of(tmp_path / "curves.png").std() > 0


def test_a_run_of_the_reference_without_snapshots_is_compared_by_its_options(runs, tmp_path):
    shutil.copy(runs[1].options_file, tmp_path)
    comparison = stylegan.compare([runs[0], tmp_path], seeds=[0])
    assert comparison.table["loss_kwargs.r1_gamma"] == ["1", "2"]
    assert "B has no snapshot yet" in str(comparison)


def test_mistakes(runs, tmp_path):
    assert "neither a training run" in fail("compare", tmp_path)
    assert "has no best snapshot" in succeed("compare", f"{runs[1]}:best", f"--outdir={tmp_path}")
    assert "class is ignored for A" in str(stylegan.compare(runs[:1], seeds=[0], class_idx=1))
    assert "curves would be overwritten" in fail("compare", runs[0], f"--outdir={runs[0]}")


def test_cell_n_of_a_grid_is_seed_n(runs):
    expected = stylegan.tile(stylegan.generate(stylegan.load(runs[1]), range(4)))
    assert np.abs(pixels_of(runs[1].grids[-1]).astype(int) - expected).max() <= 1


def test_every_command_takes_the_best_snapshot(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    best, (expected,) = f"{runs[0]}:best", stylegan.generate(stylegan.load(runs[1]), [1])
    succeed("export", f"--network={best}", "--dest=a.safetensors")
    succeed("convert", f"--source={best}", "--dest=b.pkl")
    succeed("blend", runs[0], best, "--share=1", "--dest=c.pkl")
    succeed("generate", f"--network={best}", "--seeds=1", "--outdir=.")
    succeed("mix", f"--network={best}", "--rows=1", "--cols=2", "--outdir=.")
    succeed("video", f"--network={best}", "--seeds=1,2", "--w-frames=1", "--output=frames/")
    drawn = [next(stylegan.generate(stylegan.load(file), [1])) for file in ("a.safetensors", "b.pkl", "c.pkl")]
    for picture in (*drawn, *map(pixels_of, ("seed0001.png", "1-1.png", "frames/frame000000.png"))):
        assert psnr(picture, expected) > 50
    data = runs[0].settings["data"]
    for command in (
        ["info", best],
        ["spectra", "calc", f"--source={best}", "--num=2", "--dest=a.npz", "--mean=0", "--std=1"],
        ["metrics", f"--network={best}", "--metrics=kd_resnet18", "--metric-samples=10"],
        ["project", f"--network={best}", "--target=1-1.png", "--outdir=p", "--num-steps=1", "--loss=resnet18"],
        ["train", "--cfg=finetune", f"--resume={best}", f"--data={data}", "--dry-run"],
    ):
        assert "network-best.pkl" in succeed(*command)


def test_a_runs_plot_has_its_further_loss_terms_and_no_empty_panel(tmp_path):
    names = "Progress/kimg", "Progress/augment", "Loss/G/loss", "Loss/G/reg", "Loss/G/yellowness"
    (tmp_path / "stats.jsonl").write_text(json.dumps({name: {"mean": 1} for name in names}) + "\n")
    losses, augmentation = curves.figure(tmp_path).axes
    assert [line.get_label() for line in losses.lines] == ["G", "G/yellowness"]
    assert augmentation.get_title() == "Augmentation and variety"
