import json
import os
import re
import shlex
import shutil
import signal
import sys

import pytest
import torch
from helpers import ROOT, fail, succeed, write_dataset
from runs import (
    assert_is_the_current_model,
    assert_same_state,
    flags,
    last_state,
    only_run,
    saved_nimg,
    started,
    statistics,
    wait_until,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import stylegan
from stylegan.formats import checkpoint_file
from stylegan.formats.snapshot import read_snapshot
from training.runs import checkpoint
from training.runs import files as run_files
from training.trainer import Trainer


class Crash(Exception):
    pass


def crash_at(nimg, command, monkeypatch):
    step = Trainer.step

    def failing(trainer, *batch):
        if trainer.nimg >= nimg:
            raise Crash
        step(trainer, *batch)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", failing)
        with pytest.raises(Crash):
            succeed("train", *command)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    succeed("train", *flags(folder))
    return only_run(folder)


@pytest.mark.parametrize(
    ("nimg", "minutes"), [(0, 15), (48, 15), (36, 1e-9)], ids=["unsaved", "at a snapshot", "mid-tick"]
)
@pytest.mark.long
def test_a_run_resumes_exactly_and_its_records_have_no_repeats(nimg, minutes, unbroken, tmp_path, monkeypatch):
    command = *flags(tmp_path), f"--checkpoint-minutes={minutes}", "--continue"
    crash_at(nimg, command, monkeypatch)
    assert saved_nimg(tmp_path) == {0: 0, 48: 28, 36: 36}[nimg]
    succeed("train", *command)
    run = only_run(tmp_path)
    assert_same_state(run, unbroken)
    assert last_state(run)["trainer"]["augment_pipe"]["p"] > 0
    for name in ("Progress/tick", "Progress/kimg"):
        assert [tick[name] for tick in statistics(run)] == [tick[name] for tick in statistics(unbroken)]
    assert re.findall(r"(?m)^tick (\d+)", (run / "log.txt").read_text()) == list("012345")
    assert "Crash" in (run / "log.txt").read_text()
    assert [event.value for event in EventAccumulator(str(run)).Reload().Scalars("Progress/tick")] == list(range(6))


def test_flags_apply_to_a_run_that_is_resumed_from_anywhere(unbroken, tmp_path, monkeypatch):
    run = shutil.copytree(unbroken, tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    assert "already at 0.06 kimg" in succeed("train", "--resume=moved")
    succeed("train", "--resume=moved", "--kimg=0.08", "--glr=0", "--aug=fixed", "--p=0.5")
    before, after = (last_state(path)["trainer"] for path in (unbroken, run))
    assert (after["nimg"], after["augment_pipe"]["p"]) == (80, 0.5)
    assert torch.equal(after["G"]["synthesis.b4.const"], before["G"]["synthesis.b4.const"])
    assert not torch.equal(after["D"]["b4.fc.weight"], before["D"]["b4.fc.weight"])
    assert json.loads((run / "training_options.json").read_text())["total_kimg"] == 0.08
    assert "has --cmax=4" in fail("train", "--resume=moved", "--cmax=8")
    assert "give --resume its folder" in fail("train", f"--resume={checkpoint.find(run)[0]}")
    (run / "settings.json").unlink()
    assert "network-snapshot-000000.pkl starts a new run" in fail("train", "--resume=moved")


def test_a_refused_resume_changes_nothing(unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    assert "has 1 channels" in fail("train", f"--resume={run}", f"--data={write_dataset(tmp_path / 'a', channels=1)}")
    for path in checkpoint.find(run):
        path.unlink()
    assert "has lost its checkpoints" in fail("train", f"--resume={run}")
    for name in ("settings.json", "stats.jsonl"):
        assert (run / name).read_text() == (unbroken / name).read_text()


def test_a_stopped_run_that_is_ended_early_gets_its_last_snapshot(tmp_path, monkeypatch):
    crash_at(12, (*flags(tmp_path), "--checkpoint-minutes=1e-9"), monkeypatch)
    succeed("train", f"--resume={only_run(tmp_path)}", "--kimg=0.004")
    saved = read_snapshot(only_run(tmp_path) / "network-snapshot-000000.pkl")["G"].synthesis.b4.const
    assert torch.equal(saved, last_state(only_run(tmp_path))["trainer"]["G"]["synthesis.b4.const"])


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
@pytest.mark.slow
def test_data_that_vanishes_ends_the_process_and_its_loaders(tmp_path):
    data = write_dataset(tmp_path / "a", 8)
    with started(tmp_path / "log", *flags(tmp_path, kimg=99, data=str(data)), "--workers=2") as process:
        wait_until(lambda: saved_nimg(tmp_path), process)
        data.rename(tmp_path / "b")
        assert process.wait(60) == 1
    assert "cannot be opened" in process.output()
    assert f"Stopped and saved at {saved_nimg(tmp_path) / 1000:g} kimg" in process.output()
    assert_is_the_current_model(stylegan.Run(only_run(tmp_path)).latest, only_run(tmp_path))


def test_continue_tells_runs_apart_by_what_they_learn(unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path / "runs/00007-first")
    assert "00007-first" in succeed("train", "-n", *flags(tmp_path), "--continue", "--kimg=9", "--gpus=2")
    assert "00008-auto" in succeed("train", "-n", *flags(tmp_path), "--continue", "--gamma=2")


def test_a_fine_tuning_run_resumes_without_its_source(unbroken, tmp_path, monkeypatch):
    source = shutil.copy(unbroken / "network-snapshot-000000.pkl", tmp_path)
    commands = [
        (*flags(tmp_path / name, kimg=0.016), f"--resume={source}", "--continue") for name in ("whole", "broken")
    ]
    succeed("train", *commands[0])
    crash_at(8, commands[1], monkeypatch)
    os.remove(source)  # noqa: PTH107
    succeed("train", *commands[1])
    assert_same_state(only_run(tmp_path / "broken"), only_run(tmp_path / "whole"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-100],
        lambda data: data[:-100] + b"x" + data[-99:],
        lambda data: data.replace(b'"version":"1"', b'"version":"9"'),
    ],
    ids=["cut", "a byte", "the version"],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    newest, _ = checkpoint.find(run)
    newest.write_bytes(damage(newest.read_bytes()))
    assert f"{newest.name} is damaged" in succeed("train", f"--resume={run}")
    assert_same_state(run, unbroken)
    for path in checkpoint.find(run):
        path.write_bytes(damage(path.read_bytes()))
    assert "Every checkpoint" in fail("train", f"--resume={run}")


def test_a_later_format_is_refused_and_left_alone(unbroken, tmp_path, monkeypatch):
    run = shutil.copytree(unbroken, tmp_path / "run")
    state = last_state(run)
    with monkeypatch.context() as later_release:
        later_release.setattr(checkpoint_file, "VERSION", 2)
        checkpoint.find(run)[0].write_bytes(checkpoint_file.encode(state))
    assert "Upgrade" in fail("train", f"--resume={run}")
    assert len(checkpoint.find(run)) == 2


def test_two_processes_cannot_write_to_one_run(unbroken, monkeypatch):
    monkeypatch.setattr(run_files, "_LINGER_SEC", 0)
    before = run_files.lengths(unbroken)
    with run_files.sole_writer(unbroken):
        assert "Another process is training" in fail("train", f"--resume={unbroken}", "--kimg=1")
    assert run_files.lengths(unbroken) == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
@pytest.mark.parametrize(
    ("number", "more"), [pytest.param("SIGTERM", "--gpus=2", marks=pytest.mark.slow), ("SIGHUP", "--workers=1")]
)
@pytest.mark.long
def test_a_signal_saves_and_stops(number, more, tmp_path):
    with started(tmp_path / "log", *flags(tmp_path, kimg=99, snap=9999, desc="my cats $5"), more) as process:
        wait_until(lambda: "tick 2 " in process.output(), process)
        send = os.killpg if number == "SIGHUP" else os.kill  # A terminal signals the whole group.
        send(process.pid, signal.Signals[number])
        assert process.wait(60) == 143
    assert f"Stopped and saved at {saved_nimg(tmp_path) / 1000:g} kimg" in process.output()
    assert saved_nimg(tmp_path) >= 28
    assert "Traceback" not in process.output()
    assert f"--resume={only_run(tmp_path)}" in shlex.split(process.output().splitlines()[-1])
    assert_is_the_current_model(stylegan.Run(only_run(tmp_path)).latest, only_run(tmp_path))


def test_the_files_of_format_version_1_still_open(tmp_path):
    """tests/released holds what a release wrote. Never make its files anew: add others."""
    run = shutil.copytree(ROOT / "tests/released/run-1", tmp_path / "run")
    expected = torch.tensor(json.loads((run / "expected.json").read_text()))
    for name in ("network-snapshot-000000.pkl", "export.safetensors"):
        image = stylegan.load(run / name)(torch.ones(1, 8), None, noise_mode="const")
        torch.testing.assert_close(image.flatten()[::16], expected, atol=1e-4, rtol=1e-4)
    succeed("train", f"--resume={run}", "--kimg=0.064", "--glr=0")
    after = last_state(run)["trainer"]
    assert (after["iteration"], after["D_opt"][0]["step"].item()) == (16, 20)
    assert torch.equal(
        after["G"]["synthesis.b4.const"],
        last_state(ROOT / "tests/released/run-1")["trainer"]["G"]["synthesis.b4.const"],
    )


def test_restating_the_augmentation_keeps_its_strength(tmp_path):
    succeed("train", *flags(tmp_path, cfg="stylegan2-ada", aug="fixed", p=0.5, target=None, augpipe="bg", kimg=0.004))
    resume = "train", "--dry-run", f"--resume={only_run(tmp_path)}"
    assert '"augment_p": 0.5' in succeed(*resume, "--aug=fixed")
    assert "augment_kwargs" not in succeed(*resume, "--aug=noaug")
