"""Which images a metric is given, and which scores are a run's own."""

import json
import pickle
import shutil
import types

import pytest
from generators import generator
from helpers import photographs, succeed
from runs import flags, only_run
from test_detectors import FACES

import stylegan
from metrics import _subjects
from metrics.options import MetricOptions
from stylegan.runs import read_records
from training.reports.curves import read_curves


@pytest.mark.long
def test_scores_on_other_data_stay_out_of_the_run(tmp_path):
    data, other = photographs(tmp_path / "data", 12), photographs(tmp_path / "other", 13)
    (other / "0.jpg").unlink()  # As many images, so that no count tells the sets apart.
    scoring = {"metrics": "kd_resnet18,memorisation", "metric_samples": 10}
    succeed("train", *flags(tmp_path, data=str(data), kimg=0.008, **scoring))
    run = stylegan.Run(only_run(tmp_path))
    before, best = run.scores, run.best.read_bytes()
    assert list(before) == ["kd_resnet18", "memorisation", "memorisation_baseline"]
    assert (run.path / "memorisation000000.json").exists()
    unscored = shutil.copy(run.latest, run.snapshot_file(5000))

    def score(*more):
        return succeed("metrics", f"--network={unscored}", "--metrics=kd_resnet18", "--metric-samples=10", *more)

    assert "stay out of its curves" in score(f"--data={other}")
    score("--metrics=memorisation", f"--held-out={other}")
    score("--metric-samples=11")  # On its own data, but not comparable.
    score(f"--network={run.snapshots[0]}", "--seed=1")  # Training has scored this one.
    moved = data.rename(tmp_path / "moved")
    shutil.copytree(other, data)
    score()  # Its folder now holds other images.
    apart = [(record["data"], record.get("held_out")) for record in read_records(run.other_scores_file)]
    assert apart == [(str(other), None), (str(data), str(other)), (str(data), None)]
    assert (run.scores, run.best.read_bytes()) == (before, best)
    assert read_curves(run.path)["kd_resnet18"]["kd_resnet18"] == list(before["kd_resnet18"].items())

    score(f"--data={moved}")
    assert run.scores["kd_resnet18"] == before["kd_resnet18"] | {5: pytest.approx(before["kd_resnet18"][0.008], 1e-3)}
    (run.path / "memorisation000001.json").touch()
    assert run.surplus(1, 1000) == [run.path / "memorisation000000.json"]


def test_two_folders_are_compared(tmp_path):
    real = photographs(tmp_path / "real", 12)
    output = succeed("metrics", f"--generated={real}", f"--data={real}", "--metrics=fd_resnet18")
    (record,) = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
    assert record.items() >= {"detector": "resnet18 80c49dee", "num_real": 12, "num_gen": 12}.items()
    assert record["results"]["fd_resnet18"] < 0.1


def test_other_data_is_read_as_the_training_set_was_but_not_chosen_as_it_was(tmp_path):
    (table := tmp_path / "table.csv").touch()
    reading = {"transform": "pad", "window": [10, 200], "padding": "white", "label_columns": ["age"]}
    own = {"labels": str(table), "dedupe": True, "fps": 2, "max_size": 5}
    stored = {"class_name": "training.dataset.ImageFolderDataset", "path": str(tmp_path), "bits": 16, **reading, **own}
    (file := tmp_path / "a.pkl").write_bytes(
        pickle.dumps({"G_ema": generator("sg2_rgb"), "training_set_kwargs": stored})
    )

    def carried(data):
        keywords = _subjects.of_model(str(file), [], data, None).options["dataset_kwargs"]
        return {key: keywords[key] for key in (*reading, *own, "bits") if key in keywords}

    assert carried(None) == carried(f"{tmp_path}/.") == reading | own
    assert carried("demo") == reading
    with MetricOptions(dataset_kwargs=FACES | {"bits": 16}).dataset() as dataset:
        assert dataset[0][0].dtype == "uint8"


def test_a_released_snapshot_finds_its_classes_numbered_as_then(tmp_path):
    for name in ("2", "10"):
        photographs(tmp_path / "data" / name, 1)
    stored = {"class_name": "training.dataset.ImageFolderDataset", "path": str(tmp_path / "data")}
    (file := tmp_path / "a.pkl").write_bytes(
        pickle.dumps({"G_ema": generator("sg2_rgb"), "training_set_kwargs": stored})
    )
    with MetricOptions(**_subjects.of_model(str(file), [], None, None).options).dataset(use_labels=True) as dataset:
        assert dataset.class_names == ["10", "2"]


def test_classes_are_numbered_as_the_model_numbers_them(tmp_path):
    for name, count in (("ant", 1), ("zebra", 9)):
        photographs(tmp_path / name, count)
    G = types.SimpleNamespace(c_dim=2, class_names=["zebra", "ant"])
    keywords = {"class_name": "training.dataset.ImageFolderDataset", "path": str(tmp_path), "resize": True}
    shares = MetricOptions(G, dataset_kwargs=keywords, device="cpu").draw_labels(1000).mean(0)
    assert shares.tolist() == pytest.approx([0.9, 0.1], abs=0.04)


def test_copies_are_sought_in_all_of_a_set_that_may_have_grown(tmp_path):
    data = photographs(tmp_path / "data", 8)
    succeed("train", *flags(tmp_path, data=str(data), kimg=0.004, subset=4))

    def compared():
        subjects = _subjects.of_model(str(stylegan.Run(only_run(tmp_path)).latest), ["memorisation"], None, None)
        with MetricOptions(**subjects.options).dataset() as dataset:
            return len(dataset)

    assert compared() == 4
    photographs(data / "more", 4)
    assert compared() == 12
