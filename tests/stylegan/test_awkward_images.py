"""A collection of ordinary but awkward inputs with their right results, which is too large to ship."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import encode, fail, succeed
from PIL import Image, ImageOps

from training.dataset import ImageFolderDataset

FOLDER = Path(os.environ.get("STYLEGAN_TEST_DATA", ""), "awkward-images")
if "STYLEGAN_TEST_DATA" not in os.environ:
    pytest.skip("STYLEGAN_TEST_DATA does not name the awkward images", allow_module_level=True)
CASES = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))["cases"]


def each(kind):
    cases = [case for case in CASES if case["kind"] == kind]
    return pytest.mark.parametrize("case", cases, ids=[case["path"] for case in cases])


def distance(pixels, reference):
    got = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))

    def over(colour, image):
        flat = Image.alpha_composite(Image.new("RGBA", image.size, colour), image.convert("RGBA")).convert("RGB")
        return np.asarray(ImageOps.fit(flat, got.size, Image.Resampling.LANCZOS), float)

    with Image.open(FOLDER / reference) as wanted:
        backgrounds = ("white", "black") if got.mode == "RGBA" else ("white",)
        return max(np.abs(over(colour, got) - over(colour, wanted)).mean() for colour in backgrounds)


@each("file")
def test_files(case, tmp_path):
    side, target = case.get("resolution", 64), tmp_path / case["path"].partition("/")[2]
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(FOLDER / case["path"], target)
    (tmp_path / "000.png").write_bytes(encode(np.zeros((side, side, 3), np.uint8)))
    for channels in (None, 4):
        dataset = ImageFolderDataset(tmp_path, side, resize=True, channels=channels)
        assert len(dataset) == 1 + (case["expect"] == "match")
        if case["expect"] == "match":
            assert distance(dataset[1][0], case["reference"]) <= case["tolerance"], channels
        assert (target.name in "".join(dataset.report().notes())) == (case["expect"] == "skipped with a warning")


@each("dataset")
def test_datasets(case, tmp_path):
    path, side, labelled = FOLDER / case["path"], case["resolution"], case.get("with_labels", False)
    train = "train", "-n", f"--data={path}", f"--resolution={side}", f"--cond={labelled}"
    tool = (
        "dataset",
        f"--source={path}",
        f"--dest={tmp_path / 'a.zip'}",
        f"--resolution={side}",
        "--transform=center-crop",
    )
    if case["expect"] != "match":
        assert all(name in fail(*command) for name in case["message_names"] for command in (train, tool))
        assert not list(tmp_path.iterdir())
        return
    for output in (succeed(*train), succeed(*tool)):
        assert all(name in output for name in case.get("warning_names", ()))
    assert zipfile.ZipFile(tmp_path / "a.zip").testzip() is None
    for source in (path, tmp_path / "a.zip"):
        dataset = ImageFolderDataset(source, side, resize=True, use_labels=labelled)
        items = list(dataset)
        for expected in case["images"]:
            distances = [distance(pixels, expected["reference"]) for pixels, _ in items]
            _, label = items.pop(np.argmin(distances))
            assert min(distances) <= case["tolerance"]
            assert (label.argmax() if labelled else None) == expected.get("label")
        assert not items
