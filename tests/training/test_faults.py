import contextlib
import copy
import errno
import sys
from pathlib import Path

import pytest
import torch
from helpers import fail, succeed
from runs import flags, last_state, only_run, saved_nimg, statistics

from dnnlib.errors import UserError
from dnnlib.logger import Logger
from stylegan.data.image_folder import ImageFolderDataset
from training.config.translation import options_for_shape
from training.networks_stylegan2 import Discriminator
from training.reports.health import Health
from training.runs import checkpoint
from training.trainer import Trainer

BATCH = torch.rand(8, 3, 8, 8, generator=torch.Generator().manual_seed(0)), torch.zeros(8, 0)


def small_trainer(**changes):
    options = options_for_shape(8, **{"cbase": 64, "cmax": 4, "z_dim": 8, "w_dim": 8, "batch": 8} | changes)
    return Trainer(options, ImageFolderDataset("demo", 8, resize=True), torch.device("cpu"))


def limit_memory(trainer, images):
    """D really asks for more memory than there is, and only after its first layers have their gradients."""

    def hook(_module, gradients):
        if len(gradients[0]) > images:
            torch.empty(2**60, dtype=torch.uint8)

    trainer.D.b8.conv0.register_full_backward_pre_hook(hook)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("batch_gpu", [8, 4])
def test_out_of_memory_halves_the_micro_batch_and_keeps_the_gradient(batch_gpu, capsys):
    def moments(images):
        trainer = small_trainer(cfg="stylegan3-t", g_layers=3, batch_gpu=batch_gpu, mbstd_group=1, aug="noaug", dlr=0)
        for layer in list(trainer.G.synthesis.children())[1:]:
            layer.magnitude_ema_beta = 1
        limit_memory(trainer, images)
        trainer.step(*BATCH)
        return trainer.micro_batch, [state["exp_avg"] for state in trainer.state_dict()["D_opt"].values()]

    (whole, expected), (halved, got) = moments(8), moments(3)
    assert (whole, halved) == (batch_gpu, 2)
    torch.testing.assert_close(got, expected, atol=1e-5, rtol=1e-3)
    assert "Continuing with 2 images at a time" in capsys.readouterr().err
    with pytest.raises(UserError, match="even with one image"):
        moments(0)


@pytest.mark.parametrize("preset", ["auto", "stylegan3-t"])
def test_a_step_with_a_loss_that_is_not_finite_changes_no_weight_and_corrupts_no_average(preset):
    trainer = small_trainer(cfg=preset, d_reg_interval=1, g_reg_interval=1, pl_weight=2)
    trainer.step(*BATCH)
    before, first = copy.deepcopy(trainer.state_dict()), next(trainer.G.synthesis.children())
    with first.register_forward_hook(
        lambda _m, _i, out: (out[0] * torch.nan, out[1]) if isinstance(out, tuple) else out * torch.nan
    ):
        trainer.step(BATCH[0] * torch.nan, BATCH[1])
    for key in ("G", "D"):
        assert all(torch.equal(value, before[key][name]) for name, value in getattr(trainer, key).named_parameters())
    assert "1 of Gmain, 1 of Greg, 1 of Dmain, 1 of Dreg" in Health(trainer).review()[0]
    trainer.step(*BATCH)
    assert Health(trainer).review() == []
    assert not torch.equal(trainer.D.b4.fc.weight, before["D"]["b4.fc.weight"])


@pytest.mark.long
def test_losses_that_stay_infinite_stop_the_run_and_spare_the_checkpoint(tmp_path, monkeypatch):
    step = Trainer.step
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", lambda self, x, c: step(self, x / (self.nimg < 32), c))
        output = fail("train", *flags(tmp_path, kimg=9))
    assert "no longer finite" in output
    assert "--precision=fp32" in (only_run(tmp_path) / "log.txt").read_text()
    assert saved_nimg(tmp_path) == 28
    succeed("train", f"--resume={only_run(tmp_path)}", "--kimg=0.06")


def test_a_disk_that_is_full_for_a_while_costs_nothing(tmp_path, monkeypatch):
    calls = iter(range(999))

    def fsync(_file):
        if 5 <= next(calls) < 9:  # The description of the run and the first snapshot and checkpoint have been written.
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", fsync)
    output = succeed("train", *flags(tmp_path))
    assert output.count("Warning: cannot write the checkpoint") == output.count("cannot write the snapshot") == 2
    assert [path.stem[-2:] for path in checkpoint.find(only_run(tmp_path))] == ["60", "04"]
    assert not list(only_run(tmp_path).glob("*.partial"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
@pytest.mark.slow
def test_a_disk_that_stays_full_is_an_error_at_the_end_and_leaves_every_file_whole(tmp_path):
    import resource
    import subprocess

    succeed("train", *flags(tmp_path, kimg=0.02))
    run = only_run(tmp_path)
    before = {path: path.read_bytes() for path in run.iterdir() if path.suffix in (".pkl", ".safetensors")}

    def limit():  # Real writes then break off, in the log, the statistics and TensorBoard's file too.
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    command = sys.executable, "-B", "-m", "stylegan_cli", "train", f"--resume={run}", "--kimg=0.16"
    result = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout.count("\ntick 13 ")) == (1, 1)
    assert "could not write the snapshot" in result.stderr
    assert "Traceback" not in result.stdout + result.stderr
    assert all(path.read_bytes() == data for path, data in before.items())
    assert len(statistics(run)) >= 3
    succeed("train", f"--resume={run}", "--kimg=0.03")
    assert last_state(run)["trainer"]["nimg"] == 32


def PartlyFrozen(**kwargs):
    D = Discriminator(**kwargs, channel_max=4)
    D.b8.requires_grad_(False)
    return D


def test_what_a_users_network_has_frozen_stays_so():
    trainer = small_trainer(d_class="test_faults.PartlyFrozen")
    before = copy.deepcopy(trainer.D)
    trainer.step(*BATCH)
    assert torch.equal(trainer.D.b8.conv0.weight, before.b8.conv0.weight)
    assert not torch.equal(trainer.D.b4.conv.weight, before.b4.conv.weight)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_under_stdout_stops_nothing(tmp_path, monkeypatch):
    with contextlib.suppress(OSError), Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        with Logger(tmp_path / "log"):
            print("first\nsecond")
    assert (tmp_path / "log").read_text() == "first\nsecond\n"


def test_a_collapse_and_a_leaking_augmentation_each_earn_one_warning():
    trainer = small_trainer()
    health = Health(trainer)
    trainer.iteration = 750
    assert not any(health.review() for _ in range(4))
    trainer.G_ema.mapping.fc1.weight.mul_(0.01)
    trainer.iteration = 500  # Sound runs start with little variety too.
    assert not any(health.review() for _ in range(4))
    trainer.iteration = 750
    trainer.augment_pipe.p.fill_(0.9)
    reviews = [health.review() for _ in range(4)]
    assert list(map(len, reviews)) == [0, 0, 2, 0]
    assert "probability has stayed above 0.8" in reviews[2][0]
    assert "collapsed" in reviews[2][1]
