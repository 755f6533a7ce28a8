"""Exports for other people: single files, a folder with a card, and the Hub."""

import json
import re
import shutil

import huggingface_hub
import pytest
import torch
from helpers import ROOT, fail, pixels_of, succeed, write_dataset
from local_hub import serve_hub
from markdown_it import MarkdownIt

import stylegan
from stylegan.formats import published
from stylegan.formats.snapshot import read_snapshot, write_snapshot

pytestmark = pytest.mark.long

BRIEF = {"batch": 2, "kimg": 0.002, "grid": 1, "metrics": [], "aug": "noaug"}
CLASSES = "<b>cats", "[dogs](x) | *"
SECRET = "alices-folder"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp(SECRET)
    (home / "data").mkdir()
    for name in CLASSES:
        (write_dataset(home / "made") / "00000").rename(home / "data" / name)
    run = stylegan.train(home / "data", outdir=home, cond=True, cbase=32, cmax=4, z_dim=8, w_dim=8, **BRIEF)
    score = {"results": {"fd_resnet18": 12.5}, "snapshot_pkl": run.latest.name, "num_real": 16, "num_gen": 2000}
    run.score_file("fd_resnet18").write_text(json.dumps(score) + "\n")
    return run


@pytest.fixture
def hub(server, tmp_path, monkeypatch):
    return serve_hub(server, tmp_path / "hub", monkeypatch)


def assert_same(G, run):
    torch.testing.assert_close(G.state_dict(), stylegan.load(run, "cpu").state_dict(), atol=0, rtol=0)
    assert G.class_names == list(CLASSES)


def share(network, *flags):
    return succeed("export", f"--network={network}", "--no-page", *flags)


@pytest.mark.parametrize("suffix", [".pkl", ".safetensors"])
def test_a_file_has_no_path_and_can_have_the_generator_alone(run, suffix, tmp_path):
    whole, alone = tmp_path / f"whole{suffix}", tmp_path / f"alone{suffix}"
    succeed("export", f"--network={run}", f"--dest={whole}")
    succeed("export", f"--network={run}", f"--dest={alone}", "--generator-only")
    assert SECRET.encode() in run.latest.read_bytes()
    for file in (whole, alone):
        assert SECRET.encode() not in file.read_bytes()
        assert read_snapshot(file)["training_set_kwargs"]["max_size"] == 16
        assert_same(stylegan.load(file, "cpu"), run)
    assert (read_snapshot(whole)["D"] is None, read_snapshot(alone)["D"] is None) == (False, True)
    assert alone.stat().st_size < whole.stat().st_size


def test_an_export_withholds_notes_and_a_conversion_keeps_them(run, tmp_path):
    contents = read_snapshot(run) | {"notes": f"From {run}"}
    contents["G_ema"].history = {"sources": [str(run)]}
    write_snapshot(source := tmp_path / "a.pkl", contents)
    assert "text in G_ema, notes was left out" in succeed("export", f"--network={source}", f"--dest={tmp_path}/b.pkl")
    assert SECRET.encode() not in (tmp_path / "b.pkl").read_bytes()
    succeed("convert", f"--source={source}", f"--dest={tmp_path}/c.pkl")
    converted = read_snapshot(tmp_path / "c.pkl")
    assert (converted["notes"], converted["training_set_kwargs"]) == (
        contents["notes"],
        contents["training_set_kwargs"],
    )
    assert "unrecorded origin, whose licence is not known" in share(source, f"--dest={tmp_path}/d/", "--licence=mit")


def test_the_card_of_a_run_with_a_critic_alone_has_the_right_best_and_no_discriminator(run, tmp_path):
    run = stylegan.Run(shutil.copytree(run, tmp_path / "run"))
    shutil.copy(run.latest, run.best_file)
    record, options = (json.loads(file.read_text()) for file in (run.settings_file, run.options_file))
    record["settings"] |= {"critic": "resnet18", "critic_only": True}
    run.settings_file.write_text(json.dumps(record))
    run.options_file.write_text(json.dumps(options | {"metrics": ["fd_resnet18", "kd_dinov2"]}))
    for name, values in {"fd_resnet18": {4: 21, 8: 20}, "kd_dinov2": {4: 30, 8: 31}}.items():
        lines = ({"results": {name: values[k]}, "kimg": k, "snapshot_pkl": f"{k}.pkl", "timestamp": k} for k in values)
        run.score_file(name).write_text("\n".join(map(json.dumps, lines)))
    share(f"{run}:best", f"--dest={tmp_path}/out/")
    card = (tmp_path / "out/README.md").read_text()
    for text in ("| 4 thousand", "| fd_resnet18 | 21 |", "against resnet18", "| Discriminator | not included |"):
        assert text in card
    assert "critic_only=True" in card
    assert not re.search(r"\b(aug|gamma|dlr|pl_weight|style_mixing_prob)=", card)  # They served no discriminator.


def test_a_folder_has_a_card_and_loads_every_way(run, tmp_path, monkeypatch):
    share(run, f"--dest={tmp_path}/pets/", "--licence=CC-BY-4.0")
    folder = tmp_path / "pets"
    assert {path.name for path in folder.iterdir()} == {"README.md", "config.json", "model.safetensors", "samples.png"}
    assert not any(SECRET.encode() in path.read_bytes() for path in folder.iterdir())
    assert pixels_of(folder / "samples.png").shape == (192, 768, 3)
    card = huggingface_hub.ModelCard.load(folder / "README.md")
    page = MarkdownIt().enable("table").render(card.text)
    assert card.data.license == "cc-by-4.0"
    for text in (
        "16 images",
        "batch=2",
        "aug=noaug",
        "<td>fd_resnet18</td>\n<td>12.5</td>",
        "<td>&lt;b&gt;cats, [dogs](x) | *</td>",
    ):
        assert text in page

    monkeypatch.chdir(folder)
    exec(card.text.split("```python")[1].partition("```")[0], {})
    assert pixels_of(folder / "grid.png").shape == (64, 64, 3)
    assert_same(stylegan.load(folder, "cpu"), run)
    assert_same(torch.hub.load(str(ROOT), "generator", str(folder), source="local"), run)


def test_an_export_replaces_its_own_files_but_no_edited_one(run, tmp_path):
    share(run, f"--dest={tmp_path}")
    share(run, f"--dest={tmp_path}", "--generator-only")
    assert read_snapshot(tmp_path)["D"] is None
    (tmp_path / "README.md").write_text("My own words")
    assert "README.md, edited" in fail("export", f"--network={run}", f"--dest={tmp_path}", "--no-page")
    assert (tmp_path / "README.md").read_text() == "My own words"
    assert "holds a training run" in fail("export", f"--network={run}", f"--dest={run}", "--no-page")


def test_a_pushed_model_loads_and_its_licence_reaches_what_is_tuned_from_it(run, hub, tmp_path):
    hub.repositories["me/pets"] = {"index.html": b"The page of an earlier model", "notes.txt": b"Mine"}
    assert f"Pushed to {hub.root}/me/pets" in share(run, "--push=me/pets", "--licence=cc-by-nc-4.0")
    assert hub.repositories["me/pets"].keys() >= {"model.safetensors", "README.md", "notes.txt"}
    assert "index.html" not in hub.repositories["me/pets"]
    assert_same(stylegan.load("hf://me/pets", "cpu"), run)

    tuned = stylegan.train(run.settings["data"], resume="hf://me/pets", outdir=tmp_path, cond=True, **BRIEF)
    assert "whose licence is cc-by-nc-4.0" in share(tuned, f"--dest={tmp_path}/tuned/")
    again = stylegan.train(run.settings["data"], resume=tmp_path / "tuned", outdir=tmp_path, cond=True, **BRIEF)
    share(again, f"--dest={tmp_path}/again/")
    assert huggingface_hub.ModelCard.load(tmp_path / "tuned/README.md").data.base_model == "me/pets"
    assert "derive from me/pets, whose licence is cc-by-nc-4.0" in (tmp_path / "again/README.md").read_text()


def test_the_card_of_a_model_tuned_from_nvidias_has_its_terms(run, tmp_path):
    source = shutil.copy(run.latest, tmp_path / published.PUBLISHED["ffhq256"].rpartition("/")[2])
    tuned = stylegan.train(run.settings["data"], resume=source, outdir=tmp_path, cond=True, **BRIEF)
    share(tuned, f"--dest={tmp_path}/tuned/")
    assert f"NVIDIA's ffhq256. {published.LICENCE_NOTE}" in (tmp_path / "tuned/README.md").read_text()


def test_what_the_hub_refuses_is_explained(run, hub, tmp_path, monkeypatch):
    hub.repositories["me/two"] = dict.fromkeys(["a.pkl", "b.pkl"], run.latest.read_bytes())
    assert "The Hub has no model hf://me/none" in fail("info", "hf://me/none")
    assert "as in hf://me/two/a.pkl" in fail("info", "hf://me/two")
    assert_same(stylegan.load("hf://me/two/b.pkl", "cpu"), run)
    flags = "export", f"--network={run}", "--no-page"
    assert "exists and is public" in fail(*flags, "--push=me/two", "--private")
    assert "Write OWNER/NAME" in fail(*flags, "--push=pets")
    monkeypatch.setenv("HF_TOKEN", "hf_another")
    output = fail(*flags, f"--dest={tmp_path}/pets/", "--push=me/pets")
    assert "Your token may not write to me/pets" in output
    assert "The folder is complete" in output
    assert hub.repositories.keys() == {"me/two"}
