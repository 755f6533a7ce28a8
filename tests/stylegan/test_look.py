"""The report on a dataset before training, and how much is read again when the dataset changes."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from helpers import ROOT, encode, fail, pixels_of, succeed, write_files
from PIL import Image, ImageEnhance

from stylegan.data import codecs
from stylegan.data.preparation import Findings
from training.dataset import ImageFolderDataset


def scene(seed, side=64):
    noise = np.random.RandomState(seed).randint(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(noise).resize((side, side), Image.Resampling.BICUBIC)


def scenes(*seeds):
    return {f"{seed:02d}.png": encode(scene(seed)) for seed in seeds}


def row(output, name):
    return next(line for line in output.splitlines() if line.startswith(f"{name}:"))


def items(path, **options):
    dataset = ImageFolderDataset(path, 16, resize=True, **options)
    return {dataset.name_of(index): dataset[index][0].tobytes() for index in range(len(dataset))}


@pytest.fixture
def untidy(tmp_path):
    files = {
        "00 small.jpg": encode(scene(0).resize((40, 40)), "jpeg", quality=70),
        "01b.png": encode(ImageEnhance.Brightness(scene(1)).enhance(0.92)),
        "02b.png": encode(scene(2)),
        "black.png": encode(np.random.RandomState(0).randint(0, 5, (64, 64, 3), np.uint8)),
        "icon.png": encode(scene(99, 12)),
    }
    return write_files(tmp_path / "photos", scenes(*range(8)) | files)


def test_the_report_names_what_is_amiss(untidy):
    output = succeed("info", untidy, "--resolution=32")
    assert row(output, "Duplicates").endswith("1, kept: 02b.png = 02.png")
    assert row(output, "Near-duplicates").endswith("00 small.jpg ~ 00.png, 01b.png ~ 01.png")
    assert row(output, "Blank").endswith("1, kept: black.png")
    assert row(output, "Very small").endswith("icon.png (12x12)")


def test_dedupe_keeps_the_largest_of_each_with_its_label(untidy, tmp_path):
    everything = items(untidy)
    (untidy / "labels.csv").write_text("".join(f"{name},{name[1]}\n" for name in everything))
    left = {name: pixels for name, pixels in everything.items() if name not in ("00 small.jpg", "01b.png", "02b.png")}
    assert items(untidy, dedupe=True) == left
    dataset = ImageFolderDataset(untidy, 16, resize=True, dedupe=True, use_labels=True)
    assert [dataset.class_names[label.argmax()] for _, label in dataset] == [name[1] for name in left]
    assert "Wrote 10 images" in succeed("dataset", f"--source={untidy}", f"--dest={tmp_path}/set.zip", "--dedupe")
    assert "10 images" in row(succeed("train", f"--data={untidy}", "--dedupe", "--metrics=none", "-n"), "Training on")


def test_a_still_scene_leaves_one_frame(tmp_path):
    noise = np.random.RandomState(0).normal(0, 3, (60, 64, 64, 3))
    np.save(tmp_path / "frames.npy", (np.asarray(scene(0)) + noise).clip(0, 255).astype(np.uint8))
    assert len(items(tmp_path / "frames.npy", dedupe=True)) == 1


def test_faces_that_differ_in_their_mouths_are_no_duplicates():
    assert len(items("demo", dedupe=True)) == 110


def test_the_sheet_shows_what_training_sees(untidy, tmp_path):
    succeed("info", untidy, "--resolution=16x8", "--channels=1", f"--sheet={tmp_path}/new/sheet.png")
    sheet, dataset = pixels_of(tmp_path / "new/sheet.png"), ImageFolderDataset(untidy, "16x8", resize=True, channels=1)
    assert sheet.shape == (4 * 8, 4 * 16, 1)
    assert np.array_equal(sheet[8:16, 16:32, 0], dataset[5][0][0])


def test_a_run_is_described_as_a_run(tmp_path):
    run = shutil.copytree(ROOT / "tests/released/run-1", tmp_path / "runs/00000-faces")
    (run / "training_options.json").write_text('{"total_kimg": 100}')
    (run / "stats.jsonl").write_text('{"Progress/kimg": {"mean": 60}, "Timing/total_hours": {"mean": 1.5}}\n')
    (run / "reals.png").write_bytes(encode(scene(0)))
    for path in (run, run.parent):
        output = succeed("info", path)
        assert row(output, "Progress").endswith("60 of 100 kimg, in 1.5 hours")
        assert "stylegan2" in row(output, "Generator")
    assert "--sheet shows a dataset" in fail("info", run, f"--sheet={tmp_path}/sheet.png")
    write_files(run.parent, scenes(1, 2))
    assert row(succeed("info", run.parent), "Usable").endswith(" 2 images")


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are opened as images."""
    names, open_picture = set(), codecs.open_picture

    def noting(file, name):
        names.add(name.rpartition("/")[2])
        return open_picture(file, name)

    monkeypatch.setattr(codecs, "open_picture", noting)
    return names


@pytest.mark.parametrize("name", ["photos", "photos.zip"])
def test_adding_one_picture_prepares_one(name, cache, opened, tmp_path):
    items(path := write_files(tmp_path / name, scenes(0, 2, 4) | {"bad.png": b"no image"}))
    running = ImageFolderDataset(path, 16, resize=True)
    opened.clear()
    if path.is_dir():
        write_files(path, scenes(1))
    else:
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("01.png", encode(scene(1)))
    grown = items(path)
    assert opened == {"01.png"}
    assert running[1][0].tobytes() == grown["02.png"]
    content = ImageFolderDataset(path, 16, resize=True).content_id
    shutil.rmtree(cache)
    assert (grown, content) == (items(path), ImageFolderDataset(path, 16, resize=True).content_id)


def test_the_cache_shrinks_with_the_set_and_survives_damage(cache, opened, tmp_path):
    before = items(path := write_files(tmp_path / "photos", scenes(*range(8))))
    for seed in range(5):
        (path / f"{seed:02d}.png").unlink()
    opened.clear()
    assert (after := items(path)) == dict(list(before.items())[5:])
    assert not opened
    assert [file.stat().st_size for file in cache.rglob("*.pixels")] == [3 * 3 * 16 * 16]
    for ledger in cache.rglob("*.npz"):
        ledger.write_bytes(ledger.read_bytes()[:200] + bytes(8) + ledger.read_bytes()[208:])
    assert items(path) == after


def test_a_stop_while_adding_leaves_the_cache_as_it_was(cache, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = items(path := write_files(tmp_path / "photos", scenes(0, 1)))
    write_files(path, scenes(2))
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", interrupt)
        with pytest.raises(KeyboardInterrupt):
            items(path)
    assert [file.stat().st_size for file in cache.rglob("*.pixels")] == [2 * 3 * 16 * 16]
    assert items(path).items() > before.items()


def test_findings_survive_json_and_a_released_record_still_opens(tmp_path):
    findings = ImageFolderDataset(write_files(tmp_path / "a", scenes(0, 1))).findings
    assert Findings.from_json(json.loads(json.dumps(findings.to_json()))) == findings
    released = [3, [[1, "is empty"]], {"cropped": 2}, [[2, 0]], "7a27e3c7"]
    assert Findings.from_json(released) == Findings(3, {1: "is empty"}, {"cropped": 2}, {2: 0}, "7a27e3c7")
