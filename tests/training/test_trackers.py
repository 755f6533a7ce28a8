"""Weights & Biases and MLflow, with the real libraries and no network."""

import json
import struct

import pytest
from helpers import fail, succeed
from runs import flags, only_run

import stylegan

pytestmark = pytest.mark.long

mlflow, wandb = pytest.importorskip("mlflow"), pytest.importorskip("wandb")


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    yield
    wandb.teardown()


def wandb_records(path):
    """What `wandb sync` would upload. The file is a LevelDB log: blocks of 32 KiB with records or their pieces."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pending = path.read_bytes(), 7, b""
    while at < len(data):
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending, at = pending + data[at + 7 : at + 7 + length], at + 7 + length
        at += -at % 2**15 if -at % 2**15 < 7 else 0
        if kind in (1, 4):  # A whole record, or its last piece.
            yield Record.FromString(pending)
            pending = b""


def test_both_get_the_numbers_and_images_and_a_resumed_run_stays_one_entry(tmp_path):
    scoring = {"metrics": "fd_resnet18", "metric_samples": 10}
    succeed("train", *flags(tmp_path, kimg=0.016, **scoring), "--log-to=wandb,mlflow")
    run = stylegan.train(resume=only_run(tmp_path), kimg=0.028)
    losses = {tick["Progress/kimg"]: tick["Loss/G/loss"] for tick in run.statistics}
    losses, scores = {round(kimg, 3): loss for kimg, loss in losses.items()}, run.scores["fd_resnet18"]
    assert (list(losses), list(scores)) == ([0.004, 0.016, 0.028], [0.016, 0.028])

    client = mlflow.MlflowClient()
    (entry,) = client.search_runs([client.get_experiment_by_name("stylegan").experiment_id])
    assert (entry.info.run_name, entry.info.status, entry.data.params["cmax"]) == (run.path.name, "FINISHED", "4")
    for name, expected in {"Loss/G/loss": losses, "Metrics/fd_resnet18": scores}.items():
        assert {
            point.step / 1000: point.value for point in client.get_metric_history(entry.info.run_id, name)
        } == expected
    assert len(client.list_artifacts(entry.info.run_id, "grids")) == 4

    files = sorted(run.path.glob("wandb/offline-run-*/*.wandb"))
    records = [record for file in files for record in wandb_records(file)]
    assert len({record.run.run_id for record in records if record.HasField("run")}) == 1
    assert ("cmax", "4") in {(item.key, item.value_json) for record in records for item in record.config.update}
    rows = [{item.key or item.nested_key[0]: json.loads(item.value_json) for item in r.history.item} for r in records]
    for name, expected in {"Loss/G/loss": losses, "Metrics/fd_resnet18": scores}.items():
        assert {row["kimg"]: row[name] for row in rows if name in row} == expected
    assert len(list(run.path.glob("wandb/offline-run-*/files/media/images/Images/*.png"))) == 4


def test_a_tracker_that_fails_stops_the_start_but_not_the_training(tmp_path, monkeypatch):
    assert "log_to must be some of wandb, mlflow" in fail("train", *flags(tmp_path), "--log-to=wand")
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", "nowhere://")
        assert "Cannot start logging to mlflow" in fail("train", *flags(tmp_path), "--log-to=mlflow")

    (tmp_path / "images").write_text("A file is in the way of MLflow's folder for images.")
    mlflow.MlflowClient().create_experiment("stylegan", artifact_location=(tmp_path / "images").as_uri())
    output = succeed("train", *flags(tmp_path, kimg=0.028), "--log-to=mlflow")
    assert "Warning: cannot log to mlflow" in output
    assert output.count("\ntick ") == 3
