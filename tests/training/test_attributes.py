"""A model that is trained from 12-bit images and a table: what it stores, and what every tool makes of that."""

import json
import shutil

import numpy as np
import png
import pytest
import torch
from helpers import ROOT, encode, fail, pixels_of, succeed, write_files
from runs import flags, last_state, only_run

import stylegan
from dnnlib.errors import UserError
from metrics import _subjects
from metrics.options import MetricOptions
from stylegan._deep_images import save_png16
from stylegan.tools.sampling import label, sample_w
from training import batches, training_loop

AGES = np.array([20, 30, 40, 50, 60, 70])
TABLE = "file;sex;age\n" + "".join(f"{i}.png;{'fm'[i % 2]};{age},0\n" for i, age in enumerate(AGES))


def scans(*seeds):
    return {f"{i}.png": encode(np.random.RandomState(i).randint(0, 4096, (8, 8)).astype(np.uint16)) for i in seeds}


def command(folder, *more):
    data = f"--data={folder / 'scans'}", f"--labels={folder / 'table.csv'}", "--window=auto"
    return "train", *flags(folder, kimg=0.008, workers=0), *data, *more


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("attributes")
    write_files(folder / "scans", scans(*range(6)))
    (folder / "table.csv").write_text(TABLE)
    succeed(*command(folder))
    return folder


@pytest.fixture(scope="module")
def G(project):
    return stylegan.load(only_run(project))


def test_the_model_keeps_its_attributes_and_units_in_every_format(G, project, tmp_path):
    assert [(one["name"], one.get("classes"), one.get("max")) for one in G.label_attributes] == [
        ("sex", ["f", "m"], None),
        ("age", None, 70),
    ]
    assert G.value_range == [0, 4100]
    run = stylegan.Run(only_run(project))
    succeed("convert", f"--source={run.latest}", f"--dest={tmp_path}/a.safetensors")
    succeed("convert", f"--source={run.latest}", f"--dest={tmp_path}/a.pkl", "--force-fp16=1")
    for other in map(stylegan.load, (tmp_path / "a.safetensors", tmp_path / "a.pkl", run.checkpoints[-1])):
        assert (other.label_attributes, other.value_range) == (G.label_attributes, G.value_range)
    assert "--class=sex=f,age=45" in succeed("info", run.latest)


@pytest.mark.parametrize(
    "wish", ["sex=m,age=60", " Age = 60 , SEX=M", {"sex": "m", "age": 60}, "0,1,0.87831", [0, 1, 0.87831]]
)
def test_a_label_by_its_attributes_or_as_a_vector(G, wish):
    torch.testing.assert_close(label(G, wish), torch.tensor([[0, 1, (60 - AGES.mean()) / AGES.std()]]).float())


def test_a_number_that_is_left_out_takes_its_mean(G):
    assert label(G, "sex=f").tolist() == label(G, "f").tolist() == [[1, 0, 0]]


@pytest.mark.parametrize(
    ("wish", "message"),
    [
        (None, "as in --class=sex=f,age=45"),
        (0, "as in --class=sex=f,age=45"),
        ("age=40", "needs a sex"),
        ("sex=x", "no sex 'x'. Choose one of f, m"),
        ("sex=f,age=old", "age takes a number"),
        ("sex=f,height=2", "no attribute 'height'"),
        ("0,1", "a vector of 3 finite numbers"),
    ],
)
def test_a_wrong_label_is_explained(G, wish, message):
    with pytest.raises(UserError, match=message):
        label(G, wish)


def test_every_tool_takes_attributes(G, project, tmp_path):
    common = f"--network={only_run(project)}", "--class=sex=m,age=60"
    succeed("generate", *common, "--seeds=3", f"--outdir={tmp_path}")
    succeed("mix", *common, "--rows=3", "--cols=4", f"--outdir={tmp_path}")
    succeed("video", *common, "--seeds=3,4", "--w-frames=2", f"--output={tmp_path}/a.gif")
    (expected,), (other,) = (stylegan.generate(G, [3], class_idx=f"sex=m,age={age}") for age in (60, 20))
    assert np.array_equal(pixels_of(tmp_path / "seed0003.png"), expected)
    np.testing.assert_allclose(pixels_of(tmp_path / "3-3.png"), expected, atol=1)
    assert not np.array_equal(expected, other)
    assert not np.array_equal(pixels_of(tmp_path / "3-4.png"), pixels_of(tmp_path / "4-4.png"))
    assert sample_w(G, 8).shape == (8, 8)
    assert "has to guess at 120" in succeed(
        "generate", common[0], "--class=sex=f,age=120", "--seeds=0", f"--outdir={tmp_path}"
    )


def test_pictures_are_written_in_the_units_of_the_data(G, project, tmp_path):
    for kind in ("png16", "npy"):
        asked = f"--network={only_run(project)}", "--class=f", "--seeds=0", "--grid"
        succeed("generate", *asked, f"--format={kind}", f"--outdir={tmp_path}")
    image = G.synthesis(stylegan.map_seeds(G, [0], class_idx="f"), noise_mode="const")[0, 0].clamp(-1, 1)
    values = np.load(tmp_path / "seed0000.npy")
    np.testing.assert_allclose(values, (image.numpy() + 1) * 2050, atol=0.01)
    assert np.array_equal(pixels_of(tmp_path / "seed0000.png")[:, :, 0], values.round())
    np.testing.assert_allclose(pixels_of(tmp_path / "grid.png")[:, :, 0], values * 255 / 4100, atol=0.51)


def test_a_deep_target_is_read_in_the_units_of_the_model(G, project):
    scan = project / "scans/0.png"
    np.testing.assert_allclose(stylegan.read_target(G, scan), pixels_of(scan) / 4100 * 255, atol=0.501)


def test_metrics_read_other_scans_through_the_window_and_other_pictures_as_they_are(G, project, tmp_path):
    scan = pixels_of(write_files(tmp_path / "deep", scans(7, 8)) / "7.png")[:, :, 0]
    expected = (scan / 4100 * 255).round().astype(np.uint8)
    write_files(tmp_path / "plain", {"a.png": encode(expected)})
    snapshot = str(stylegan.Run(only_run(project)).latest)
    for data in (str(tmp_path / "deep"), str(tmp_path / "plain")):
        for subjects in (_subjects.of_generator(G, [], data, None), _subjects.of_model(snapshot, [], data, None)):
            with MetricOptions.opened(subjects.options["dataset_kwargs"]) as dataset:
                np.testing.assert_allclose(dataset[0][0][0].astype(int), expected, atol=1)


def test_units_that_a_png_cannot_hold_are_stretched(tmp_path):
    save_png16(np.array([[[-1000, 0, 1000, 0.25]]]), (-1000, 1000), tmp_path / "a.png")
    assert list(next(png.Reader(bytes=(tmp_path / "a.png").read_bytes()).read()[2])) == [0, 32768, 65535, 16384]


def test_the_discriminator_is_fed_more_than_eight_bits(project, tmp_path, monkeypatch):
    def watching(*arguments, **keywords):
        for images, labels in endless(*arguments, **keywords):
            fed.append(images)
            yield images, labels

    fed, endless = [], batches.endless_batches
    monkeypatch.setattr(training_loop, "endless_batches", watching)
    succeed(*command(project, f"--outdir={tmp_path}", "--kimg=0.012"))
    assert len(torch.cat(fed).unique()) > 256


@pytest.mark.parametrize("by_name", [False, True])
def test_a_run_keeps_its_window_and_scales_when_its_project_moves_and_grows(by_name, G, project, tmp_path):
    shutil.copytree(project / "scans", tmp_path / "old/scans")
    shutil.copy(project / "table.csv", tmp_path / "old")
    succeed(*command(tmp_path / "old"))
    moved = (tmp_path / "old").rename(tmp_path / "new")
    write_files(moved / "scans", {"6.png": encode(np.full((8, 8), 9000, np.uint16))})
    (moved / "table.csv").write_text(TABLE + "6.png;f;99\n")
    again = ("train", f"--resume={only_run(moved)}") if by_name else command(moved, "--continue")
    assert "changed data: 1 image was added." in succeed(*again, "--kimg=0.012")
    assert last_state(only_run(moved))["trainer"]["nimg"] == 12
    later = stylegan.load(only_run(moved))
    assert (later.label_attributes, later.value_range) == (G.label_attributes, G.value_range)
    assert "cannot change" in fail("train", f"--resume={only_run(moved)}", "--window=0,9000")


def test_a_table_is_followed_when_it_is_copied_or_moved_with_the_pictures(G, project, tmp_path):
    shutil.copytree(project / "scans", tmp_path / "home/scans")
    shutil.copy(project / "table.csv", tmp_path / "home")
    succeed(*command(tmp_path / "home", f"--outdir={tmp_path}/runs"))
    scratch = shutil.copytree(tmp_path / "home", tmp_path / "scratch")
    succeed(*command(scratch, f"--outdir={tmp_path}/runs", "--continue", "--kimg=0.012"))
    run = only_run(tmp_path)
    assert last_state(run)["trainer"]["nimg"] == 12

    moved, snapshot = scratch.rename(tmp_path / "moved"), str(stylegan.Run(run).latest)
    data, expected = str(moved / "scans"), torch.cat([label(G, f"sex={'fm'[i % 2]},age={AGES[i]}") for i in range(6)])
    bare = _subjects.of_generator(G, [], data, None)
    for subjects in (_subjects.of_model(snapshot, [], data, None), bare.with_labels(moved / "table.csv")):
        drawn = MetricOptions(**subjects.options, device="cpu").draw_labels(100)
        torch.testing.assert_close(drawn.unique(dim=0), expected.unique(dim=0))
    with pytest.raises(UserError, match="if they came from a table, the --labels"):
        MetricOptions(**bare.options, device="cpu").draw_labels(1)


def test_fine_tuning_follows_the_names_of_attributes(G, project, tmp_path):
    (tmp_path / "table.csv").write_text("".join(f"{a};{c};{b}\n" for a, b, c in (r.split(";") for r in TABLE.split())))
    more = f"--labels={tmp_path}/table.csv", f"--outdir={tmp_path}/runs", "--glr=0", "--kimg=0.004"
    succeed(*command(project, *more, f"--resume={stylegan.Run(only_run(project)).latest}"))
    tuned = stylegan.load(only_run(tmp_path))
    assert [one["name"] for one in tuned.label_attributes] == ["age", "sex"]
    torch.testing.assert_close(*(stylegan.map_seeds(net, [0], class_idx="sex=m,age=30") for net in (tuned, G)))


def test_stored_files_with_attributes_checksums_and_a_fingerprint_still_open(tmp_path):
    """Never make the files in tests/released anew: add others."""
    project = shutil.copytree(ROOT / "tests/released/run-2", tmp_path / "project")
    for model in (project / "export.safetensors", project / "run"):
        (values,) = stylegan.generate(stylegan.load(model), [0], class_idx="sex=m,age=50", data_units=True)
        np.testing.assert_allclose(values.ravel()[::8], json.loads((project / "expected.json").read_text()), atol=0.2)
    write_files(project / "scans", {"3.png": scans(9)["9.png"]})
    output = succeed("train", f"--resume={project / 'run'}", f"--data={project / 'scans'}", "--kimg=0.012")
    assert "1 image was added; 1 image was removed." in output
    assert last_state(project / "run")["trainer"]["nimg"] == 12


def test_a_released_run_keeps_its_numbering_and_its_eight_bits(tmp_path):
    write_files(tmp_path / "scans", {f"{number}/a.png": scans(number)[f"{number}.png"] for number in (2, 10)})
    small = "train", *flags(tmp_path, kimg=0.004, workers=0, cond=True), f"--data={tmp_path}/scans", "--continue"
    succeed("train", flags(tmp_path / "old", kimg=0.004, workers=0, cond=True, label_rules=1, bits=8)[0], *small[2:])
    run = stylegan.Run(only_run(tmp_path))
    record = json.loads(run.settings_file.read_text())
    for part in ("asked", "settings"):
        record[part] = {k: v for k, v in record[part].items() if k not in ("bits", "label_rules", "labels", "window")}
    run.settings_file.write_text(json.dumps(record))
    run.fingerprint_file.unlink()
    assert "16 bits" not in succeed(*small, "--kimg=0.008")
    assert stylegan.load(only_run(tmp_path)).class_names == ["10", "2"]
    assert last_state(run.path)["trainer"]["nimg"] == 8
