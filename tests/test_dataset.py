import json
import pickle

import numpy as np
import PIL.Image
import pytest
from helpers import encode, fail, write_dataset, write_files

from stylegan.data.labels import parse_labels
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


def test_vector_labels_and_litter(tmp_path):
    labels = json.dumps({"labels": [["b\\1.PNG", [0.5, 2]], ["a.png", [1, 0]]]}).encode("utf-8-sig")
    litter = {"__MACOSX/._a.png": "x", ".thumbs/a.png": BLACK, "notes.txt": "x", "paper.pdf": "x", "png": "x"}
    path = write_files(tmp_path / "a.zip", {"b/1.PNG": BLACK, "a.png": BLACK, "dataset.json": labels, **litter})
    assert [label.tolist() for _, label in ImageFolderDataset(path, use_labels=True)] == [[1, 0], [0.5, 2]]


def test_palettes_are_looked_up_and_photographs_are_turned_upright(tmp_path):
    pixels = np.zeros((4, 4, 3), np.uint8)
    pixels[0, :, 0] = 200
    sideways = PIL.Image.Exif()
    sideways[0x0112] = 6
    files = {"a.png": encode(PIL.Image.fromarray(pixels).quantize()), "b.png": encode(np.rot90(pixels), exif=sideways)}
    dataset = ImageFolderDataset(write_files(tmp_path / "a", files))
    assert [np.array_equal(image.transpose(1, 2, 0), pixels) for image, _ in dataset] == [True, True]


def test_resizing_keeps_the_central_square(tmp_path):
    wide = np.zeros((40, 120), np.uint8)
    wide[:, 20:100] = 90
    dataset = ImageFolderDataset(write_files(tmp_path / "a", {"a.png": encode(wide)}), resolution=8, resize=True)
    assert np.array_equal(dataset[0][0], np.full((1, 8, 8), 90))
    with pytest.raises(OSError, match="120x40 grey, not 8x8"):
        ImageFolderDataset(tmp_path / "a", resolution=8)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": "x"}, "holds no pictures"),
        ({"a.png": encode(np.zeros((20, 30), np.uint8))}, "Add --resolution=16"),
        ({"a.png": BLACK, "b.png": encode(np.zeros((8, 8, 3), np.uint8))}, "b.png is 8x8 RGB but a.png is 4x4 RGB"),
        ({"a.png": BLACK, "b.png": encode(np.zeros((4, 4), np.uint8))}, "one colour mode"),
        ({"a.png": BLACK, "b.png": BLACK[:45]}, "Cannot decode b.png"),
        ({"a.png": encode(np.zeros((4, 4), np.uint16))}, "Save it as 8-bit"),
    ],
)
def test_bad_pictures_are_named_before_a_run_starts(files, message, tmp_path):
    assert message in fail("train", f"--data={write_files(tmp_path / 'a', files)}", f"--outdir={tmp_path / 'runs'}")
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"labels": [["a.png", 0]]}', "no label for b.png"),
        ('{"labels": [["a.png", 0], ["b.png", -1]]}', "neither classes nor vectors"),
        ('{"labels": [["a.png", "cat"], ["b.png", "dog"]]}', "neither classes nor vectors"),
        ('{"labels": [["a.png", [0]], ["b.png", [0, 1]]]}', "Cannot read dataset.json"),
        ('{"labels": [["a.png", 0], ["b.png", 0], ["a.png", 1]]}', "labels a.png twice"),
        ("{", "Cannot read dataset.json"),
    ],
)
def test_bad_labels_are_explained(text, message, tmp_path):
    path = write_files(tmp_path / "a", {"a.png": BLACK, "b.png": BLACK, "dataset.json": text})
    assert message in fail("train", "-n", f"--data={path}", "--cond=1")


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


@pytest.mark.parametrize(("listed", "stored"), [("\u00e9.png", "e\u0301.png"), ("e\u0301.png", "\u00e9.png")])
def test_labels_match_names_however_their_accents_are_encoded(listed, stored):
    assert parse_labels(json.dumps({"labels": [[listed, 3]]}).encode(), [stored], "dataset.json").tolist() == [3]
