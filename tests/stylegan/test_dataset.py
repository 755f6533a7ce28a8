import json
import os
import pickle

import numpy as np
import pytest
from helpers import encode, fail, npy, succeed, write_dataset, write_files

from training.dataset import ImageFolderDataset
from training.training_loop import setup_snapshot_image_grid

BLACK = encode(np.zeros((4, 4, 3), np.uint8))


def numbers(dataset):
    return [image[0, 0, 1].item() for image, _ in dataset]


@pytest.mark.parametrize("name", ["shapes", "shapes.zip"])
def test_items_labels_and_mirroring(name, tmp_path):
    path = write_dataset(tmp_path / name, images=5, classes=3)
    dataset = pickle.loads(
        pickle.dumps(ImageFolderDataset(f"{path}/" if path.is_dir() else path, use_labels=True, xflip=True))
    )
    assert (dataset.name, len(dataset), dataset.image_shape, dataset.label_shape) == ("shapes", 10, [3, 16, 16], [3])
    assert numbers(dataset) == [0, 1, 2, 3, 4] * 2
    (image, label), (mirrored, _) = dataset[4], dataset[9]
    assert (image.dtype, label.dtype, label.tolist()) == (np.uint8, np.float32, [0, 1, 0])
    assert np.array_equal(mirrored, image[:, :, ::-1])
    assert dataset.get_details(9) == {"raw_idx": 4, "xflip": True, "raw_label": 1}
    image[:] = 7
    assert numbers(dataset)[4] == 4
    assert ImageFolderDataset(path)[0][1].shape == (0,)


def test_a_subset_is_the_start_of_one_seeded_shuffle(tmp_path):
    order = np.arange(20)
    np.random.RandomState(3).shuffle(order)
    assert numbers(ImageFolderDataset(write_dataset(tmp_path / "a", images=20), max_size=6, random_seed=3)) == sorted(
        order[:6]
    )


def test_vector_labels_and_other_files(tmp_path):
    labels = json.dumps({"labels": [["b\\1.PNG", [0.5, 2]], ["a.png", [1, 0]]]}).encode("utf-8-sig")
    litter = {"__MACOSX/._a.png": "x", ".thumbs/a.png": BLACK, "notes.txt": "x", "paper.pdf": "x", "png": "x"}
    path = write_files(tmp_path / "a.zip", {"b/1.PNG": BLACK, "a.png": BLACK, "dataset.json": labels, **litter})
    assert [label.tolist() for _, label in ImageFolderDataset(path, use_labels=True)] == [[1, 0], [0.5, 2]]


def test_resizing_keeps_the_central_square(tmp_path):
    wide = np.zeros((40, 120), np.uint8)
    wide[:, 20:100] = 90
    dataset = ImageFolderDataset(write_files(tmp_path / "a", {"a.png": encode(wide)}), resolution=8, resize=True)
    assert np.array_equal(dataset[0][0], np.full((1, 8, 8), 90))
    with pytest.raises(OSError, match="120x40, not 8x8"):
        ImageFolderDataset(tmp_path / "a", resolution=8)


def test_arrays_that_describe_pictures_and_a_runs_own_grids_are_not_data(tmp_path):
    files = {"a.png": picture(8, 8, 1), "a.npy": npy(np.ones((68, 68))), "landmarks.npy": npy(np.ones((68, 2)))}
    files |= {"runs/00000-a/training_options.json": "{}", "runs/00000-a/reals.png": picture(8, 8, 2)}
    assert numbers(ImageFolderDataset(write_files(tmp_path, files))) == [1]


def test_arrays_that_come_out_black_earn_a_warning(tmp_path):
    assert "come out nearly black" in succeed(
        "info", write_files(tmp_path, {"a.npy": npy(np.full((8, 8), 255, np.uint16))})
    )


def test_rectangles_of_one_size_are_read_as_they_are(tmp_path):
    path = write_files(tmp_path / "a", {"a.png": encode(np.zeros((20, 30), np.uint8))})
    assert ImageFolderDataset(path)[0][0].shape == (1, 20, 30)


def test_grid_rows_take_the_classes_in_turn(tmp_path):
    dataset = ImageFolderDataset(
        write_dataset(tmp_path / "a.zip", resolution=256, images=14, classes=2), use_labels=True
    )
    size, images, labels = setup_snapshot_image_grid(dataset)
    assert size == (30, 16)
    assert labels.argmax(1).reshape(16, 30).tolist() == [[row % 2] * 30 for row in range(16)]
    order = list(range(0, 14, 2))
    np.random.RandomState(0).shuffle(order)
    assert images[:, 0, 0, 1].reshape(16, 30)[::2].ravel().tolist() == (order * 35)[:240]


def picture(width, height, level=0, channels=3):
    return encode(np.full((height, width, channels), level, np.uint8).squeeze())


@pytest.mark.parametrize(
    ("sizes", "fallback", "side"),
    [
        ([(28, 28)], None, 32),
        ([(100, 70), (300, 240), (240, 320)], None, 256),
        ([(2000, 1500)], None, 512),
        ([(1024, 1024), (1024, 1024), (50, 60)], None, 1024),
        ([(100, 70)], 16, 16),
        ([(32, 32)], 16, 32),
    ],
)
def test_a_resolution_is_chosen(sizes, fallback, side, tmp_path):
    path = write_files(tmp_path / "a", {f"{index}.png": picture(*size) for index, size in enumerate(sizes)})
    assert ImageFolderDataset(path, resize=True, fallback_resolution=fallback).resolution == side


@pytest.mark.parametrize(("kinds", "channels"), [((1, 1), 1), ((1, 2), 1), ((1, 3), 3), ((4, 3), 3), ((4, 4), 4)])
def test_channels_follow_the_pictures(kinds, channels, tmp_path):
    path = write_files(tmp_path / "a", {f"{index}.png": picture(8, 8, 9, kind) for index, kind in enumerate(kinds)})
    assert ImageFolderDataset(path, 4, resize=True).num_channels == channels


def test_a_prepared_set_is_read_in_place_though_a_picture_is_cut_short(cache, tmp_path):
    path = write_dataset(tmp_path / "a", images=3, classes=3)
    broken = path / "00000/img00000001.png"
    broken.write_bytes(broken.read_bytes()[:50])
    dataset = ImageFolderDataset(path, use_labels=True)
    assert (numbers(dataset), [label.argmax() for _, label in dataset]) == ([0, 2], [0, 2])
    assert not list(cache.rglob("*.pixels"))


def test_preparation_happens_once_and_again_when_a_file_changes(cache, tmp_path, monkeypatch):
    def opened():
        return numbers(ImageFolderDataset(tmp_path / "a", 4, resize=True))

    path = write_files(
        tmp_path / "a", {"a.bmp": encode(np.full((6, 9), 1, np.uint8), "bmp"), "b.png": picture(5, 5, 2)}
    )
    assert opened() == [1, 2]
    with monkeypatch.context() as patch:
        patch.delattr("stylegan.data.codecs.open_picture")
        assert opened() == [1, 2]

    before = (path / "a.bmp").stat()
    (path / "a.bmp").write_bytes(encode(np.full((6, 9), 7, np.uint8), "bmp"))
    os.utime(path / "a.bmp", ns=(before.st_atime_ns, before.st_mtime_ns + (os.name == "nt") * 1000))
    assert opened() == [7, 2]
    (path / "b.png").unlink()
    assert opened() == [7]
    (pixels,) = cache.rglob("*.pixels")
    pixels.write_bytes(b"cut")
    assert opened() == [7]


def test_a_cache_that_cannot_be_written_stops_only_a_set_that_needs_it(cache, tmp_path):
    cache.write_text("a file, so that no folder can be made here")
    assert len(ImageFolderDataset(write_dataset(tmp_path / "a"))) == 8
    assert "Set DNNLIB_CACHE_DIR" in fail("info", tmp_path / "a", "--resolution=8")


def test_an_interrupted_preparation_leaves_nothing(cache, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("stylegan.data._findings.decode", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ImageFolderDataset(write_dataset(tmp_path / "a"), 8, resize=True)
    assert not [path for path in cache.rglob("*") if path.suffix in (".pixels", ".partial")]


def test_large_pictures_are_prepared_on_threads_in_their_order(cache, tmp_path):
    path = write_files(tmp_path / "a.zip", {f"{level:02d}.png": picture(700, 600, level) for level in range(40)})
    assert numbers(ImageFolderDataset(path, 8, resize=True)) == list(range(40))


@pytest.mark.parametrize("command", [("info",), ("train", "-n", "--data")])
def test_the_report_tells_what_became_of_every_file(command, cache, tmp_path):
    files = {"cats/a.png": picture(40, 30), "cats/b.png": picture(40, 30), "dogs/c.png": picture(20, 20, 9, 1)}
    files |= {"dogs/d.jpg": "<html>", "dogs/e.CR2": "raw", "dogs/c.txt": "caption"}
    output = " ".join(succeed(*command, write_files(tmp_path / "a", files)).split())
    for fact in (
        "Pictures: 2 RGB, 1 grey; 2 sizes from 20x20 to 40x30",
        "Read as: 32x32 RGB",
        "2 cropped",
        "1 from grey to colour",
        "2 classes: cats (2), dogs (1)",
        "Duplicates: 1, kept: cats/b.png = cats/a.png",
        "Other files: 1 .txt",
        "skipped dogs/d.jpg, which is a web page",
        "skipped dogs/e.CR2, which is in a format that cannot be read here",
    ):
        assert fact in output
    assert ("--cond=1 learns them" in output) == (command[0] == "train") == (not cache.exists())
