import json

import numpy as np
import pytest
from helpers import encode, fail, succeed, write_files

from stylegan.data import labels
from training.dataset import ImageFolderDataset

BLACK = encode(np.zeros((8, 8, 3), np.uint8))


@pytest.mark.parametrize(
    ("text", "classes", "names"),
    [
        ('{"labels": [["x/new.png", 1], ["./x/a.png", 0.0], ["gone.png", 7]]}', [0, 1], None),
        (r'{"labels": [["x\a.png", "2"], ["x\new.png", "0"]]}', [2, 0], None),
        ('{"labels": {"x/a.png": "dog", "x/new.png": "cat"}}', [1, 0], ["cat", "dog"]),
        ('{"labels": [["x/a.png", 1], ["x/new.png", 0]], "class_names": ["b", "a"]}', [1, 0], ["b", "a"]),
    ],
)
def test_forms_of_dataset_json(text, classes, names):
    found = labels.from_json(text.encode("utf-16"), ["x/a.png", "x/new.png"], "dataset.json")
    assert (found.values.tolist(), found.class_names) == (classes, names)


@pytest.mark.parametrize(("listed", "stored"), [("\u00e9.png", "e\u0301.png"), ("e\u0301.png", "\u00e9.png")])
def test_names_match_however_their_accents_are_encoded(listed, stored):
    assert labels.from_json(json.dumps({"labels": [[listed, 3]]}).encode(), [stored], "").values.tolist() == [3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"labels": [["a.png", 0]]}', "no label for b.png"),
        ('{"labels": [["a.png", 0], ["b.png", -1]]}', "neither classes nor vectors"),
        ('{"labels": [["a.png", 0], ["b.png", "dog"]]}', "neither classes nor vectors"),
        ('{"labels": [["a.png", 0], ["b.png", 1e12]]}', "neither classes nor vectors"),
        ('{"labels": [["a.png", [0]], ["b.png", [0, 1]]]}', "different lengths"),
        ('{"labels": [["a.png", 0], ["b.png", 0], ["a.png", 1]]}', "labels a.png twice"),
        ('{"lables": []}', "It should read"),
        ("{", "dataset.json is not valid JSON"),
    ],
)
def test_bad_labels_stop_only_a_run_that_needs_them(text, message, tmp_path):
    path = write_files(tmp_path / "a", {"a.png": BLACK, "b.png": BLACK, "dataset.json": text})
    assert message in fail("train", "-n", f"--data={path}", "--cond=1")
    assert message in succeed("train", "-n", f"--data={path}")


def test_classes_are_the_topmost_folders_that_differ(tmp_path):
    files = dict.fromkeys(["pets/dogs/a.png", "pets/cats/old/a.png", "pets/cats/b.png", "pets/.trash/c.png"], BLACK)
    dataset = ImageFolderDataset(write_files(tmp_path / "a.zip", files), use_labels=True)
    assert (dataset.class_names, [label.argmax() for _, label in dataset]) == (["cats", "dogs"], [0, 0, 1])


def test_a_picture_outside_the_class_folders_is_named(tmp_path):
    path = write_files(tmp_path / "a", dict.fromkeys(["cats/a.png", "dogs/a.png", "stray.png"], BLACK))
    assert "no class folder holds stray.png" in fail("train", "-n", f"--data={path}", "--cond=1")
    assert "no labels are written" in succeed("dataset", f"--source={path}", f"--dest={tmp_path / 'b.zip'}")


def test_null_labels_outrank_numbered_folders(tmp_path):
    files = {"00000/a.png": BLACK, "00001/b.png": BLACK, "dataset.json": '{"labels": null}'}
    assert not ImageFolderDataset(write_files(tmp_path / "a", files), use_labels=True).has_labels
