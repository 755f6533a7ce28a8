"""Stacks in .npz and HDF5 files."""

import importlib.util
import re

import h5py
import numpy as np
import pytest
from helpers import fail, succeed
from source_checks import CLASSES, PIXELS, cached_files, labels, pictures
from torch.utils.data import DataLoader

from dnnlib.errors import UserError
from stylegan.data.sources import absolute, name_of, open_source
from training.dataset import ImageFolderDataset

pytestmark = pytest.mark.usefixtures("cache")


def save_hdf5(path, options=None, **arrays):
    with h5py.File(path, "w") as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, **(options or {}) if np.ndim(array) > 2 else {})
    return path


WRITERS = {
    "stored.npz": np.savez,
    "compressed.npz": np.savez_compressed,
    "plain.h5": save_hdf5,
    "by-picture.hdf5": lambda path, **arrays: save_hdf5(path, {"chunks": (1, 8, 8, 3), "compression": "lzf"}, **arrays),
    "across.h5": lambda path, **arrays: save_hdf5(path, {"chunks": (4, 4, 4, 1), "compression": "gzip"}, **arrays),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("stack", [PIXELS, np.asfortranarray((PIXELS.astype(int) * 9 - 1000).astype(">i2"))])
def test_stacks_come_in_their_own_units_with_their_labels(name, stack, tmp_path, cache, monkeypatch):
    monkeypatch.setattr("stylegan.data.sources._array_files._BLOCK_BYTES", 4000)
    WRITERS[name](tmp_path / name, labels=CLASSES, images=stack, class_names=np.array([b"a", b"b", "é".encode()]))
    assert pictures(tmp_path / name, dry_run=True) == stack.tolist()
    assert not cached_files(cache)
    assert pictures(tmp_path / name) == stack.tolist()
    assert labels(tmp_path / name, [1, 2, 4]) == ([2, 1, 0], ["a", "b", "é"])
    assert len(cached_files(cache)) == (name in ("compressed.npz", "across.h5"))


def test_loaders_in_other_processes_read_hdf5(tmp_path):
    dataset = ImageFolderDataset(save_hdf5(tmp_path / "a.h5", images=PIXELS, labels=CLASSES), use_labels=True)
    loaded = [(x.permute(1, 2, 0).tolist(), int(y.argmax())) for x, y in DataLoader(dataset, None, num_workers=2)]
    assert loaded == list(zip(PIXELS.tolist(), CLASSES, strict=True))


@pytest.mark.parametrize(
    "keys",
    [
        "x_test y_test x_train y_train",
        "val_images val_labels train_images train_labels",
        "test/images test/labels train/images train/labels",
        "masks areas images targets",
    ],
)
def test_the_training_pictures_are_found_with_their_own_labels(keys, tmp_path):
    arrays = dict(zip(keys.split(), [255 - PIXELS, [0] * 6, PIXELS, np.array(CLASSES)[:, None]], strict=True))
    path = save_hdf5(tmp_path / "a.h5", **arrays)
    other, other_labels, *_ = arrays
    assert (pictures(path), labels(path)) == (PIXELS.tolist(), (CLASSES, None))
    assert f"not of {other}" in open_source(path).notes[0]
    assert pictures(f"{path}#{other}") == (255 - PIXELS).tolist()
    assert labels(f"{path}#/{other},{other_labels}") == ([0] * 6, None)


def test_unnamed_arrays_and_a_file_with_a_hash_in_its_name(tmp_path, monkeypatch):
    np.savez(tmp_path / "a#1.npz", PIXELS, np.array(["dog", "cat"] * 3))
    assert labels(tmp_path / "a#1.npz") == ([1, 0] * 3, ["cat", "dog"])
    monkeypatch.chdir(tmp_path)
    assert (absolute("a#1.npz#arr_0"), name_of("a#1.npz#arr_0")) == (f"{tmp_path}/a#1.npz#arr_0", "a#1")
    assert absolute("nowhere#x") == "nowhere#x"


def test_a_downloaded_stack(server, tmp_path):
    np.savez_compressed(tmp_path / "a.npz", a=PIXELS[:1], b=PIXELS)
    server.files["a.npz"] = (tmp_path / "a.npz").read_bytes()
    assert pictures(f"{server.root}/a.npz#b") == PIXELS.tolist()


def test_a_folder_of_stacks_takes_classes_from_folders_and_keeps_each_files_state(tmp_path):
    for folder in ("cat", "dog"):
        (tmp_path / "set" / folder).mkdir(parents=True)
    np.savez(tmp_path / "set/cat/a.npz", images=PIXELS[:2])
    save_hdf5(tmp_path / "set/dog/b.h5", photos=PIXELS[2:])
    assert pictures(tmp_path / "set") == PIXELS.tolist()
    assert labels(tmp_path / "set") == ([0, 0, 1, 1, 1, 1], ["cat", "dog"])
    assert "2 classes" in succeed("info", tmp_path / "set")
    before = open_source(tmp_path / "set").picture_states()
    np.savez(tmp_path / "set/cat/a.npz", images=PIXELS[:1])
    assert np.isin(open_source(tmp_path / "set").picture_states(), before).tolist() == [False] + [True] * 4
    assert len(set(before)) == 6


@pytest.mark.parametrize(
    ("arrays", "choice", "message"),
    [
        ({"a": PIXELS, "b": PIXELS}, "", "more than one array of images: a, b. Name one, as in"),
        ({"a": PIXELS}, "#b", "no array of images called 'b'. It has a."),
        ({"a": PIXELS}, "#a,b", "no array of labels called 'b'"),
        ({"flat": np.zeros((6, 784), np.uint8)}, "", "has only flat (uint8 [6, 784])"),
        ({"a": PIXELS, "labels": [0, 1]}, "", "2 labels for 6 images"),
        ({"a": PIXELS, "fine_labels": CLASSES, "coarse_labels": CLASSES}, "", "a.npz#a,fine_labels"),
        ({"a": PIXELS, "labels": np.array([{}] * 6)}, "", "pickled objects, which are never loaded"),
    ],
)
def test_what_is_unclear_is_refused(arrays, choice, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=re.escape(message)):
        labels(f"{tmp_path}/a.npz{choice}")


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_short_is_refused(name, tmp_path):
    WRITERS[name](path := tmp_path / name, images=PIXELS)
    path.write_bytes(path.read_bytes()[:-900])
    assert f"{name} is damaged or cut short" in fail("info", path)


def test_a_copy_that_was_cut_short_is_rebuilt(tmp_path, cache):
    np.savez_compressed(tmp_path / "a.npz", images=PIXELS)
    open_source(tmp_path / "a.npz")
    (copy,) = cached_files(cache)
    copy.write_bytes(copy.read_bytes()[:-1])
    assert pictures(tmp_path / "a.npz") == PIXELS.tolist()


@pytest.mark.parametrize(
    ("name", "start", "package"),
    [
        ("a.h5", b"\x89HDF\r\n\x1a\n", "h5py"),
        ("a.parquet", b"PAR1", "pyarrow"),
        ("a.mp4", b"\0\0\0 ftypisom", "av"),
        ("IM1", bytes(128) + b"DICM", "pydicom"),
    ],
)
def test_a_missing_extra_is_named(name, start, package, tmp_path, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        "importlib.util.find_spec", lambda name, *rest: None if name == package else find_spec(name, *rest)
    )
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / name).write_bytes(start)
    for data in (tmp_path / "set", tmp_path / "set" / name):
        assert f"Run: pip install {package}" in fail("info", data)
