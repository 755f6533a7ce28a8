"""How a run knows its data, its classes and its command again."""

import json
import random
import shutil

import PIL.Image
import pytest
from helpers import ROOT, fail, succeed
from runs import flags, last_state, only_run

import stylegan
from dnnlib.util import construct_class_by_name
from stylegan.data.recipe import Recipe
from stylegan.formats.snapshot import read_snapshot
from training import launch
from training.config.plan import plan_run
from training.config.presets import load_settings
from training.config.settings import Settings


def pictures(folder, *seeds):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        PIL.Image.frombytes("RGB", (12, 12), random.Random(seed).randbytes(432)).save(folder / f"{seed}.png")


def command(folder, *more, data="photos"):
    small = flags(folder, kimg=0.008, workers=0, cond=True)
    return "train", *small, f"--data={folder / data}", "--continue", *more


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("identity") / "project"
    pictures(folder / "photos/cat", 0, 1, 2)
    pictures(folder / "photos/dog", 3, 4, 5)
    succeed(*command(folder))
    return folder.rename(folder.with_name("original"))


@pytest.fixture
def project(original, tmp_path):
    """It has moved since it was trained."""
    return shutil.copytree(original, tmp_path / "project")


def remarks(folder, *more, **data):
    output = succeed(*command(folder, "--dry-run", *more, **data))
    return "\n".join(line for line in output.splitlines() if line.startswith(("Output", "Note", "Warning")))


def test_a_moved_project_resumes_and_then_knows_its_new_place(project):
    assert f"is now at {project / 'photos'}" in succeed(*command(project, "--kimg=0.012"))
    assert last_state(only_run(project))["trainer"]["nimg"] == 12
    assert remarks(project).split() == ["Output", "directory:", str(only_run(project))]


def test_resume_finds_data_that_moved_with_the_run_and_asks_for_any_other(project):
    assert f"is now at {project / 'photos'}" in succeed("train", "-n", f"--resume={only_run(project)}")
    (project / "photos").rename(project / "elsewhere")
    assert "Add --data" in fail("train", f"--resume={only_run(project)}")


def test_a_copy_is_the_same_data_even_as_an_archive_or_with_new_files(project):
    succeed(*command(project))
    shutil.make_archive(project / "scratch", "zip", project / "photos")
    for path in shutil.copytree(project / "photos", project / "again").rglob("*.png"):
        PIL.Image.open(path).copy().save(path, compress_level=1)
    for copy in ("scratch.zip", "again"):
        assert "00000-" in (said := remarks(project, data=copy)).splitlines()[0]
        assert "Warning" not in said


def test_the_same_files_are_the_same_data_even_if_they_decode_differently(project, monkeypatch):
    frame = Recipe.frame
    monkeypatch.setattr(Recipe, "frame", lambda *arguments: frame(*arguments).point(lambda level: level ^ 1))
    assert "00000-" in (said := remarks(project)).splitlines()[0]
    assert "Warning" not in said


def test_changes_to_the_data_are_named(project):
    succeed(*command(project))
    (project / "photos/cat/0.png").unlink()
    (project / "photos/cat/1.png").rename(project / "photos/dog/1.png")
    pictures(project / "photos/dog", 6, 7)
    expected = "changed data: 2 images were added; 1 image was removed; 1 image was labelled differently."
    assert expected in remarks(project)
    assert expected in succeed("train", "-n", f"--resume={only_run(project)}")


def test_other_data_starts_a_run_and_says_what_was_passed_over(project):
    succeed(*command(project))
    shutil.copytree(project / "photos", project / "relabelled")
    (project / "relabelled/cat/1.png").rename(project / "relabelled/dog/1.png")
    assert "00001-" in (said := remarks(project, data="relabelled"))
    assert "1 image was labelled differently" in said

    shutil.rmtree(project / "photos")
    pictures(project / "photos/cat", 10)
    pictures(project / "photos/dog", 11)
    assert "00001-" in (said := remarks(project))
    assert "2 images were added, 6 images were removed" in said
    assert "which has --gamma=1 in place of --gamma=2" in remarks(project, "--gamma=2")


def test_renamed_classes_keep_their_numbers(project):
    (project / "photos/cat").rename(project / "photos/kitten")
    assert "class 0, cat, is now kitten" in succeed(*command(project, "--kimg=0.012"))
    assert "Warning" not in succeed(*command(project, "--kimg=0.016"))
    assert stylegan.load(only_run(project)).class_names == ["kitten", "dog"]
    stored = read_snapshot(only_run(project))["training_set_kwargs"]
    dataset = construct_class_by_name(**stored)  # Its images come in the order of their names, so the dogs are first.
    assert [dataset.get_label(index).argmax() for index in range(6)] == [1, 1, 1, 0, 0, 0]


def test_a_new_class_is_refused_by_name(project):
    pictures(project / "photos/bird", 8)
    assert "the data also has bird" in fail(*command(project))


def test_a_run_without_a_fingerprint_goes_by_names(project):
    stylegan.Run(only_run(project)).fingerprint_file.unlink()
    (project / "photos/cat").rename(project / "photos/kitten")
    assert "class 0, cat, is now kitten" in (said := remarks(project))
    assert "was not checked" in said


def test_a_released_run_is_known_by_its_command(tmp_path):
    run = shutil.copytree(ROOT / "tests/released/run-1", tmp_path / "runs/00000-old")
    asked = json.loads((run / "settings.json").read_text())["asked"]
    assert plan_run(Settings(**asked | {"outdir": str(run.parent)}), carry_on=True).run_dir == run


def test_the_model_that_a_run_started_from_is_known_by_content(original, project):
    start = shutil.copy(stylegan.Run(only_run(original)).latest, project / "start.pkl")
    succeed(*command(project, f"--resume={start}"))
    assert "00001-" in remarks(project, f"--resume={start.rename(project / 'renamed.pkl')}").splitlines()[0]
    shutil.copy(ROOT / "tests/released/run-1/network-snapshot-000000.pkl", start := project / "photos/start.pkl")
    assert "00002-" in remarks(project, f"--resume={start}").splitlines()[0]


@pytest.mark.parametrize("desc", ["faces\r", "猫" * 80], ids=["carriage return", "long"])
def test_any_description_names_one_run(desc, tmp_path):
    for _ in range(2):
        succeed("train", *flags(tmp_path, kimg=0.004, workers=0), f"--desc={desc}", "--continue")
    assert only_run(tmp_path).name.isprintable()


@pytest.mark.parametrize("stage", ["plan_run", "_announce"])
def test_a_command_that_is_overtaken_joins_the_other_ones_run(stage, tmp_path, monkeypatch):
    same, real = ("train", *flags(tmp_path, kimg=0.004, workers=0), "--continue"), getattr(launch, stage)

    def overtaken(*args, **kwargs):
        monkeypatch.undo()
        result = real(*args, **kwargs)
        launch.run(load_settings(tmp_path / "small.json", outdir=tmp_path / "runs"), carry_on=True)
        return result

    monkeypatch.setattr(launch, stage, overtaken)
    assert "already at 0.004 kimg" in succeed(*same)
    assert only_run(tmp_path)
