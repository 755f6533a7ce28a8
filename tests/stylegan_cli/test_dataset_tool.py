import json
import zipfile

import numpy as np
import pytest
from helpers import ROOT, encode, fail, pixels_of, python, succeed, write_files
from PIL import Image

from training.dataset import ImageFolderDataset

PHOTO = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)


@pytest.fixture
def source(tmp_path):
    files = {"a/1.png": encode(PHOTO), "a/2.png": "broken", "a b/1.png": encode(PHOTO[::-1])}
    return f"--source={write_files(tmp_path / 'photos', files)}"


def test_the_archive_has_the_references_layout(source, tmp_path):
    output = python(ROOT / "dataset_tool.py", source, f"--dest={tmp_path / 'new/a.zip'}")
    assert "skipped a/2.png" in output
    with zipfile.ZipFile(tmp_path / "new/a.zip") as archive:
        names = ["00000/img00000000.png", "00000/img00000002.png"]
        assert archive.namelist() == [*names, "dataset.json"]
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_STORED}
        assert json.loads(archive.read("dataset.json"))["labels"] == [[names[0], 0], [names[1], 1]]
    dataset = ImageFolderDataset(tmp_path / "new/a.zip", 16, use_labels=True)
    assert (dataset.class_names, dataset.survey.is_prepared) == (["a", "a b"], True)


@pytest.mark.parametrize(
    ("flags", "part", "method"),
    [
        (["--resolution=8x8"], PHOTO, "LANCZOS"),
        (["--resolution=8,8", "--transform=center-crop"], PHOTO[:, 8:32], "LANCZOS"),
        (["--width=8", "--height=8", "--resize-filter=box"], PHOTO, "BOX"),
    ],
)
def test_both_editions_flags(flags, part, method, source, tmp_path):
    (tmp_path / "out").mkdir()
    output = succeed("dataset", source, f"--dest={tmp_path / 'out'}", "--max-images=1", *flags)
    assert ("stretched out of shape" in output) == (part is PHOTO)
    (written,) = tmp_path.glob("out/*/*.png")
    assert np.array_equal(pixels_of(written), Image.fromarray(part).resize((8, 8), Image.Resampling[method]))


@pytest.mark.parametrize("dest", ["old.zip", "new"])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "no label for a b/1.png. Add the missing entries. Or leave all labels out with --no-labels"),
        (["--resolution=34"], "nearest such sizes are 32"),
        (["--transform=center-crop-wide"], "such as --resolution=512x384"),
        (["--transform=center-crop-wide", "--resolution=64x32"], "no image that can be used"),
        (["--channels=2"], "Choose 1 for grey"),
    ],
)
def test_a_failure_leaves_nothing_and_costs_nothing(flags, message, dest, source, tmp_path):
    write_files(tmp_path, {"old.zip": "earlier", "photos/dataset.json": '{"labels": [["a/1.png", 0]]}'})
    assert message in fail("dataset", source, f"--dest={tmp_path / dest}", *flags)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["old.zip", "photos"]
    assert (tmp_path / "old.zip").read_text() == "earlier"


def test_nothing_of_the_users_is_overwritten(source, tmp_path):
    assert "is in the way" in fail("dataset", source, f"--dest={tmp_path}")
    succeed("dataset", source, f"--dest={tmp_path / 'a.zip'}", "--no-labels")
    assert "is the source itself" in fail("dataset", f"--source={tmp_path / 'a.zip'}", f"--dest={tmp_path / 'a.zip'}")
