import functools
import signal
import socket
import sys
import threading

import psutil
import pytest
import torch
from helpers import ROOT, fail, succeed, write_dataset, write_files
from runs import assert_same_state, flags, last_state, only_run, saved_nimg, started, wait_until

from dnnlib.errors import UserError
from metrics.metric_main import calc_metric
from stylegan.data.image_folder import ImageFolderDataset
from torch_utils import distributed
from training.cluster.processes import run_ranks
from training.config.translation import options_for_shape
from training.runs import checkpoint
from training.trainer import Trainer

pytestmark = pytest.mark.long

CPU = torch.device("cpu")

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")


def first_gradients(data, preset, ranks=1, rank=0):
    """Of G main and D reg, on this rank's share of fixed samples, and the trainer after more steps."""
    sizes = {"cbase": 64, "cmax": 4, "z_dim": 8, "w_dim": 8, "batch": 8, "mbstd_group": 1, "g_layers": 3}
    options = options_for_shape(8, cfg=preset, gpus=ranks, aug="noaug", glr=0, dlr=0, **sizes)
    options = type(options)(**vars(options) | {"rank": rank})
    trainer = Trainer(options, ImageFolderDataset(data, use_labels=True), CPU)
    random = torch.Generator().manual_seed(1)
    x, z = (torch.randn(8, *shape, generator=random).chunk(ranks)[rank] for shape in ((3, 8, 8), (8,)))
    c = torch.eye(3)[torch.arange(8) % 3].chunk(ranks)[rank]
    trainer.draw_inputs = lambda _count: (z, c)
    trainer.step(x, c)
    return [state["exp_avg"] for key in ("G_opt", "D_opt") for state in trainer.state_dict()[key].values()], trainer


def two_rank_checks(data, folder, meeting):
    with distributed.joined(CPU, 120, **meeting):
        gradients, trainer = first_gradients(data, "stylegan3-t", 2, meeting["rank"])
        torch.save(gradients, folder / f"{meeting['rank']}.pt")
        checkpoint.check_replicas(trainer)
        broken = trainer.G if meeting["rank"] == 0 else (n for n in ())
        reals = {"class_name": "training.dataset.ImageFolderDataset", "path": data}
        with pytest.raises(UserError, match="Rank 1 met TypeError"):  # On both, so that neither is left waiting.
            calc_metric(
                "eqt50k_int",
                G=broken,
                dataset_kwargs=reals,
                num_gpus=2,
                rank=meeting["rank"],
                num_samples=10,
                device=CPU,
            )
        trainer.D.b4.out.bias.add_(1e-6 * meeting["rank"])
        checkpoint.check_replicas(trainer)


def test_two_ranks_get_the_gradient_of_one_and_notice_drift(tmp_path):
    data = write_dataset(tmp_path / "a", 8, classes=3)
    with pytest.raises(UserError, match=r"Rank 1 has drifted from rank 0 in 1 tensors, such as D\.b4\.out\.bias"):
        run_ranks(functools.partial(two_rank_checks, data, tmp_path), 2)
    first, second = (torch.load(tmp_path / f"{rank}.pt", weights_only=True) for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    torch.testing.assert_close(first, first_gradients(data, "stylegan3-t")[0], atol=1e-5, rtol=1e-3)


@pytest.mark.slow
def test_a_run_resumes_at_other_world_sizes(tmp_path):
    command = "train", *flags(tmp_path, cond=True, data=str(write_dataset(tmp_path / "a", 8, classes=3))), "--continue"
    for ranks, kimg in ((1, 0.02), (2, 0.05), (1, 0.07)):
        succeed(*command, f"--gpus={ranks}", f"--kimg={kimg}")
        assert len(last_state(only_run(tmp_path))["ranks"]) == ranks
    assert last_state(only_run(tmp_path))["trainer"]["iteration"] == 18


def test_a_generator_of_ones_own_samples_with_trust(tmp_path, monkeypatch):
    source = "from training import networks_stylegan2 as base\nclass Mine(base.Generator):\n    pass\n"
    monkeypatch.chdir(write_files(tmp_path, {"my_networks.py": source}))
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert "can be imported from here" in fail("train", *flags(tmp_path, g_class="my_network.Mine"))
    succeed("train", *flags(tmp_path, g_class="my_networks.Mine", g_args={"channel_max": 4}, kimg=0.008))
    command = "generate", f"--network={only_run(tmp_path)}/network-snapshot-000000.pkl", "--seeds=0", "--outdir=out"
    assert "it needs my_networks.Mine" in fail(*command)
    succeed(*command, "--trust-code")


def ranks_of(process):
    children = psutil.Process(process.pid).children()
    return sorted(
        (child for child in children if "resource_tracker" not in " ".join(child.cmdline())), key=lambda c: c.pid
    )


@posix
@pytest.mark.parametrize(("number", "fate"), [("SIGKILL", "was killed by signal 9"), ("SIGSTOP", "had stalled")])
@pytest.mark.slow
def test_a_lost_rank_ends_the_job_and_what_was_awaited_is_named(number, fate, tmp_path):
    with started(tmp_path / "log", *flags(tmp_path, kimg=99), "--gpus=2", "--timeout=0.3") as process:
        wait_until(lambda: saved_nimg(tmp_path), process)
        ranks = ranks_of(process)
        ranks[1].send_signal(getattr(signal, number))
        assert process.wait(200) == 1
        assert not any(rank.is_running() for rank in ranks)
    assert f"Rank 1 {fate}. Rank 0 gave up after" in process.output()
    assert " of waiting for " in process.output()


def test_a_stall_on_the_device_is_announced(capsys):
    over = threading.Event()
    with distributed.waiting_for("Gmain's gradients"):
        threading.Timer(0.5, over.set).start()
    distributed._announce_stalls(0.01, over)
    assert capsys.readouterr().err.count("It last waited for Gmain's gradients") == 1


@posix
@pytest.mark.slow
def test_a_job_on_two_nodes_survives_a_killed_worker(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1", "--max-restarts=3"
    torchrun += "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--local-addr=127.0.0.1", ROOT / "train.py"
    command = *flags(tmp_path, kimg=0.16), "--timeout=1"
    with (
        started(tmp_path / "a", *command, program=torchrun) as first,
        started(tmp_path / "b", *command, program=torchrun) as second,
    ):
        wait_until(lambda: saved_nimg(tmp_path) > 40, first, second)
        ranks_of(second)[0].kill()
        assert (first.wait(200), second.wait(60)) == (0, 0), first.output() + second.output()
    assert "Resuming from" in first.output() + second.output()
    with started(tmp_path / "c", *flags(tmp_path / "whole", kimg=0.16), "--gpus=2") as whole:
        assert whole.wait(400) == 0
    assert_same_state(only_run(tmp_path), only_run(tmp_path / "whole"))
