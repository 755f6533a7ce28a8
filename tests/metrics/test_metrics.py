"""Metrics as users meet them: in runs and in calc_metrics.py."""

import json
import pickle
import runpy
import signal
import sys

import pytest
import torch
from conformance import read
from generators import generator
from helpers import ROOT, encode, fail, invoke, pixels_of, succeed, write_dataset
from runs import assert_same_state, flags, only_run
from test_detectors import FACES, pixels

from metrics import metric_main, metric_utils, sharding
from stylegan.perception import weights
from training.reports.curves import read_curves
from training.runs.files import read_records


def results_in(output):
    return [json.loads(line) for line in output.splitlines() if line.startswith('{"results"')]


@pytest.fixture
def own_metric(monkeypatch):
    monkeypatch.setattr(metric_main, "_registered", {})
    return metric_main.register_metric


@pytest.mark.long
def test_a_run_scores_its_snapshots_keeps_the_best_and_is_not_disturbed(plots, tmp_path, capsys, monkeypatch):
    succeed("train", *flags(tmp_path / "plain"))
    output = succeed("train", *flags(tmp_path, metrics=None, metric_samples=64))
    run = only_run(tmp_path)
    assert_same_state(run, only_run(tmp_path / "plain"))
    assert "use --metrics=kd_resnet18" in output
    records = read_records(run / "metric-fd_resnet18.jsonl")
    assert [record["kimg"] for record in records] == [0.028, 0.052, 0.06]  # Not 0.004, which is untrained.
    assert records[0].items() >= {"detector": "resnet18 80c49dee", "num_real": 110, "num_gen": 64}.items()
    assert records[0]["snapshot_pkl"] == "network-snapshot-000000.pkl"
    assert len(read_curves(run)["fd_resnet18"]["fd_resnet18"]) == 3
    assert pixels_of(run / "curves.png").std() > 10

    command = "--network", run / "network-best.pkl", "--metrics=fd_resnet18", "--metric-samples=64", "--device=cpu"
    monkeypatch.setattr(sys, "argv", ["calc_metrics.py", *map(str, command)])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(ROOT / "calc_metrics.py", run_name="__main__")
    (again,) = results_in(capsys.readouterr().out)
    best = min(record["results"]["fd_resnet18"] for record in records)
    assert again["results"]["fd_resnet18"] == pytest.approx(best, rel=1e-5)
    succeed("train", f"--resume={run}")
    assert len(read_records(run / "metric-fd_resnet18.jsonl")) == 4


def test_an_interrupted_last_evaluation_is_made_up(own_metric, tmp_path):
    @own_metric
    def first(_opts):
        return {"first": 1}

    @own_metric
    def second(opts):
        if not stops:
            stops.append(signal.raise_signal(signal.SIGTERM))
        return {"second": sum(sharding.batches(opts, len, 2, 1, ""))}

    stops, command = [], ("train", *flags(tmp_path, metrics="first,second", kimg=0.008), "--continue")
    assert invoke(*command).exit_code == 143
    assert [result["results"] for result in results_in(succeed(*command))] == [{"second": 2}]
    assert len(read_records(only_run(tmp_path) / "metric-first.jsonl")) == 1


def test_a_missing_detector_and_a_failing_metric_do_not_stop_a_run(own_metric, server, tmp_path, monkeypatch):
    @own_metric
    def flaky(opts):
        calls.append(opts)
        return {"inverse": 1 / (len(calls) - 1)}

    calls = []
    monkeypatch.setitem(weights.PUBLISHED, "inception", weights.Published(f"{server.root}/gone", ""))
    output = succeed("train", *flags(tmp_path, metrics="fid50k_full,flaky"))
    assert output.index("add --detector=inception=PATH") < output.index("tick 0")
    assert "flaky failed, and will be tried again" in output
    assert [result["results"] for result in results_in(output)] == [{"inverse": 1}, {"inverse": 0.5}]


@pytest.mark.slow
def test_two_ranks_give_the_result_of_one(tmp_path, capfd, cache):
    (tmp_path / "a.pkl").write_bytes(read("networks/sg3t_cond_gray.pkl"))
    data = write_dataset(tmp_path / "a", images=70, classes=4)
    command = "metrics", f"--network={tmp_path / 'a.pkl'}", f"--data={data}", f"--sheet={tmp_path / 'a.png'}"
    command += ("--metrics=kd_resnet18,eqt50k_frac,memorisation",)
    succeed(*command, "--metric-samples=70", "--gpus=2", "--device=cpu")
    two, one = results_in(capfd.readouterr().out), results_in(succeed(*command, "--metric-samples=70", "--device=cpu"))
    assert [result["num_gpus"] for result in two] == [2, 2, 2]
    assert [result["results"] for result in two] == [pytest.approx(result["results"], rel=1e-4) for result in one]


def test_real_statistics_are_cached_by_content(cache, tmp_path):
    def mean(path):
        opts = metric_utils.MetricOptions(dataset_kwargs=FACES | {"path": path}, device="cpu")
        return metric_utils.compute_feature_stats_for_dataset(
            opts, "resnet18", {}, capture_mean_cov=True
        ).raw_mean.sum()

    first = mean(write_dataset(tmp_path / "a"))
    assert (mean(write_dataset(tmp_path / "b.zip")), len(list(cache.glob("gan-metrics/*")))) == (first, 1)
    (tmp_path / "a/00000/img00000000.png").write_bytes(
        encode(pixels("demo", [0])[0, :, ::4, ::4].permute(1, 2, 0).numpy())
    )
    assert mean(tmp_path / "a") != first


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--metrics=fid50k_ful"], "Did you mean fid50k_full?"),
        (["--metrics=eqr50k"], "needs a StyleGAN3 generator"),
        (["--metrics=memorisation"], "Give them with --data"),
        (["--metrics=memorisation", "--metric-samples=3"], "at least 10"),
        (["--generated=demo"], "Give one thing to score"),
        (["--held-out=demo"], "give them as --data"),
        (["--metrics=memorisation", "--data=demo", "--held-out=nowhere"], "nowhere does not exist"),
        (["--sheet=a.png"], "--sheet is drawn by memorisation"),
        (["--metrics=memorisation", "--sheet=a.json"], "Use .png"),
        (["--metrics=memorisation", "--sheet=nowhere/a.png"], "Create nowhere"),
        (["--detector=resnet=a.pth"], "one of inception"),
    ],
)
def test_mistakes_and_a_class_named_by_the_file(more, message, tmp_path):
    options = {"class_name": "builtins.open", "file": str(tmp_path / "ran"), "mode": "w"}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"G_ema": generator("sg2_rgb"), "training_set_kwargs": options}))
    assert message in fail("metrics", f"--network={tmp_path / 'a.pkl'}", *more)
    assert not (tmp_path / "ran").exists()


def test_a_metric_leaves_the_random_state_alone_and_reports_progress(tmp_path):
    G, state, told = generator("sg3t_rgb"), torch.get_rng_state(), []
    before, progress = (
        G.synthesis.input.transform.clone(),
        metric_utils.ProgressMonitor(progress_fn=lambda *at: told.append(at)),
    )
    metric_main.calc_metric("eqt50k_int", G=G, num_samples=10, device="cpu", progress=progress)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(G.synthesis.input.transform, before)
    assert (told[0], told[-1]) == ((0, 1000), (1000, 1000))
