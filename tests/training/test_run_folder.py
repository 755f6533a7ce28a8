"""What happens to a run's folder and its disk while it trains, and what a stop leaves there to use."""

import errno
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, fail, succeed
from runs import assert_is_the_current_model, assert_same_state, flags, last_state, only_run, statistics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import stylegan
from dnnlib import files
from stylegan.formats._resolver import resolve
from stylegan.formats.snapshot import read_snapshot
from training.trainer import Trainer

on_posix = pytest.mark.skipif(sys.platform == "win32", reason="a folder with open files cannot be renamed on Windows")


def before_step(nimg, act, monkeypatch):
    step = Trainer.step

    def acting(trainer, *batch):
        if trainer.nimg == nimg:
            monkeypatch.setattr(Trainer, "step", step)
            act(trainer)
        step(trainer, *batch)

    monkeypatch.setattr(Trainer, "step", acting)


def small(folder, **changes):
    return "train", *flags(folder, **{"workers": 0, "kimg": 0.032} | changes), "--continue"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    succeed(*small(folder))
    return only_run(folder)


@on_posix
def test_a_renamed_folder_is_followed_even_if_another_takes_its_name(unbroken, plots, tmp_path, monkeypatch):
    def rename(trainer):
        (old := trainer.config.run.path).rename(tmp_path / "good-one")
        old.mkdir()

    before_step(12, rename, monkeypatch)
    output = succeed(*small(tmp_path))
    assert "Warning" not in output
    assert f"The results are in {tmp_path / 'good-one'}" in output
    assert not list(only_run(tmp_path).iterdir())
    assert_same_state(tmp_path / "good-one", unbroken)
    assert len(statistics(tmp_path / "good-one")) == len(statistics(unbroken))
    assert len(EventAccumulator(str(tmp_path / "good-one")).Reload().Scalars("Progress/tick")) == 4


@on_posix
def test_a_run_whose_folder_is_deleted_saves_and_stops(unbroken, plots, tmp_path, monkeypatch):
    before_step(8, lambda trainer: shutil.rmtree(trainer.config.run.path), monkeypatch)
    assert "Stopped and saved at 0.02 kimg" in fail(*small(tmp_path))
    succeed(*small(tmp_path))
    assert_same_state(only_run(tmp_path), unbroken)


def test_a_crash_leaves_a_snapshot_of_the_current_model(tmp_path, monkeypatch):
    def crash(trainer):
        expected.update(trainer.G_ema.state_dict())
        raise ZeroDivisionError

    expected = {}
    before_step(20, crash, monkeypatch)
    with pytest.raises(ZeroDivisionError):
        succeed(*small(tmp_path))
    torch.testing.assert_close(stylegan.load(only_run(tmp_path)).state_dict(), expected, atol=0, rtol=0)


def test_a_run_that_was_killed_stands_for_its_checkpoint_if_that_is_newer(unbroken, tmp_path, monkeypatch):
    before_step(20, lambda trainer: shutil.copytree(trainer.config.run, tmp_path / "killed"), monkeypatch)
    succeed(*small(tmp_path, checkpoint_minutes=1e-9))
    assert resolve(tmp_path / "killed").endswith("checkpoint-0000000020.safetensors")
    assert_is_the_current_model(tmp_path / "killed", tmp_path / "killed")
    assert resolve(unbroken).endswith(".pkl")


@pytest.mark.parametrize("is_released", [False, True])
def test_a_checkpoint_is_a_whole_model(is_released, unbroken, tmp_path):
    run = stylegan.Run(ROOT / "tests/released/run-1" if is_released else unbroken)
    alone = Path(shutil.copy(run.checkpoints[-1], tmp_path))
    if is_released:
        assert "Put a snapshot of its run beside it" in fail("info", alone)
        shutil.copy(run.latest, tmp_path)
    networks = read_snapshot(alone)
    for key in ("G", "D", "G_ema", "augment_pipe"):
        torch.testing.assert_close(networks[key].state_dict(), last_state(run.path)["trainer"][key], atol=0, rtol=0)
    assert "Starting from" in succeed(*small(tmp_path), "-n", f"--resume={alone}")


@pytest.mark.parametrize(("refused", "runs"), [(b"", 1), (b'"crc32"', 2)], ids=["nothing fits", "snapshots fit"])
def test_a_disk_that_was_full_before_the_first_checkpoint_is_no_dead_end(refused, runs, tmp_path, monkeypatch):
    def fsync(_file):
        if any(refused in path.read_bytes() for path in only_run(tmp_path).glob(".*.partial")):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        before_step(0, lambda _: patch.setattr(os, "fsync", fsync), patch)
        assert "could not write" in fail(*small(tmp_path))
    output = succeed(*small(tmp_path))
    assert len(found := sorted(tmp_path.glob("runs/*"))) == runs
    assert ("has no checkpoint, so this starts a new run" in output) == (runs == 2)
    assert (last_state(found[-1])["trainer"]["nimg"], len(statistics(found[-1]))) == (32, 4)


def test_keep_bounds_what_grows_and_nothing_large_goes_to_the_trash(plots, tmp_path, monkeypatch):
    trash, unlink, replace = {}, Path.unlink, Path.replace

    def note(path):
        if Path(path).is_file() and tmp_path / "runs" in Path(path).parents and (size := Path(path).stat().st_size):
            trash[Path(path).name] = size

    monkeypatch.setattr(Path, "unlink", lambda path, **more: note(path) or unlink(path, **more))
    monkeypatch.setattr(Path, "replace", lambda path, target: note(target) or replace(path, target))
    succeed(*small(tmp_path, batch=500, tick=0.5, snap=1, kimg=3, aug="noaug", target=None), "--keep=2")
    run = stylegan.Run(only_run(tmp_path))
    for kind in (run.snapshots, run.grids, sorted(run.path.glob("grids/*"))):
        assert ["".join(filter(str.isdigit, path.name)) for path in kind] == ["000002", "000003"]
    assert [event.step for event in EventAccumulator(str(run.path / "grids")).Reload().Images("Images/fakes")] == [2, 3]
    assert EventAccumulator(str(run.path)).Reload().Tags()["images"] == ["Images/reals"]
    assert not trash


@on_posix
@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks(number, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)
    with files.exclusive(tmp_path / "cache/.lock", "Waiting"):
        assert "cannot be locked" in succeed(*small(tmp_path, kimg=0.004))
