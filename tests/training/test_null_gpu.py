"""PyTorch's real CUDA host code under ours, on cards that compute nothing: memory, launches, waits and capture."""

import contextlib
import io
import json
import platform
import re
from unittest import mock

import pytest
import torch
from helpers import photographs
from on_null_gpu import on_null_gpu, run, succeed
from test_methods import EVERYTHING, Blocks, trainer_for
from torch.utils._python_dispatch import TorchDispatchMode

import stylegan
from benchmarks import null_gpu
from benchmarks.null_gpu import Card, Counts
from benchmarks.steps import GPU_ROWS
from stylegan.data.dataset import Dataset
from stylegan.formats import checkpoint_file
from stylegan.networks import stylegan2, stylegan3
from stylegan.networks.discriminator import Discriminator
from stylegan.tools import sampling
from torch_utils.kernels.layout import is_channels_last
from training.config.translation import _as_config, options_for_shape
from training.hardware._micro_batch import SPARE, fit_micro_batch
from training.hardware.device import prepared_device
from training.reports.ticks import Ticks
from training.runs import checkpoint
from training.trainer import Trainer

pytestmark = pytest.mark.long

GIB = 2**30
SMALL = {"batch": 4, "cbase": 512, "cmax": 16}


@contextlib.contextmanager
def training(preset, side, fit=False, **flags):
    """A trainer, and a function that takes some steps."""
    options, dataset = options_for_shape(side, cfg=preset, device="cuda", **flags), Dataset("noise", [1, 3, side, side])
    with prepared_device(options) as device:
        micro_batch = fit_micro_batch(_as_config(options), dataset, device) if fit else options.batch_gpu
        trainer = Trainer(options, dataset, device)
        trainer.micro_batch, batch = micro_batch, options.batch_size
        reals = torch.empty(batch, 3, side, side, device=device), torch.empty(batch, 0, device=device)

        def steps(count):
            before = Counts.now()
            for _ in range(count):
                trainer.step(*reals)
            return before.since()

        yield trainer, steps


@contextlib.contextmanager
def notes():
    with contextlib.redirect_stderr(io.StringIO()) as text:
        yield lambda: [line for line in text.getvalue().splitlines() if line.startswith(("Note", "Warning"))]


@pytest.mark.slow
@on_null_gpu(megabytes=100)
def test_the_null_gpu_counts_and_refuses_as_a_card_would():
    x, before = torch.arange(5.0).cuda(), Counts.now()
    assert (x.tolist(), (x + 1).tolist()) == ([0, 1, 2, 3, 4], [0] * 5)
    assert before.since()[:3] == (3, 0, 2)
    with pytest.raises(torch.cuda.OutOfMemoryError):
        torch.empty(GIB, device="cuda")
    with pytest.raises(RuntimeError, match="captur"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        torch.cuda.synchronize()


class Convolutions(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.convolution.default and args[0].dtype == torch.float16:
            self.seen.append((is_channels_last(args[0]), args[0].numel(), *args[1].shape[:2]))
        return op(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("preset", "side", "batch", "cbase", "most_gib"),
    [GPU_ROWS[0], *(pytest.param(*row, marks=pytest.mark.slow) for row in GPU_ROWS[1:])],
)
@on_null_gpu()
def test_what_a_step_asks_of_a_card(preset, side, batch, cbase, most_gib):
    with notes() as said, training(preset, side, batch=batch, cbase=cbase) as (trainer, steps):
        assert steps(1).recordings == len(trainer.phases)
        counts = steps(16)  # With ADA and, in StyleGAN3-R, a blur that fades.
        assert counts.replays == sum(16 // phase.interval for phase in trainer.phases)
        assert (counts.waits, counts.recordings, counts.own_launches) == (0, 0, 0)
        assert counts.launches < 16 * 100
        assert counts.replayed_launches < 16 * 3100
        assert trainer.peak_bytes() < most_gib * GIB
        assert torch.cuda.memory_reserved() < trainer.peak_bytes() + 1.25 * GIB
        peak, ticks = torch.cuda.max_memory_allocated(), Ticks(trainer, 0)
        torch.cuda.reset_peak_memory_stats()
        steps(1)
        assert ticks.end()["Resources/peak_gpu_mem_gb"]["mean"] > 0.95 * peak / GIB  # Although a replay allocates none.

        trainer.release_memory()
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() < 1.5 * GIB
        trainer.graphs = None
        steps(1)  # The blur's filter has another length now, whose kernel is checked first.
        trainer.iteration = 0
        with Convolutions() as convolutions:
            assert steps(1).waits == 0
        assert torch.cuda.max_memory_allocated() < most_gib * GIB
    assert said() == []
    # All that arrives planar is the gradient of R1's images, and that of D's last half-precision block.
    planar = [size for is_last, size, _, _ in convolutions.seen if not is_last]
    assert len(planar) <= 3
    assert sum(planar) < 0.01 * sum(size for _, size, _, _ in convolutions.seen)
    assert {width for _, _, *widths in convolutions.seen for width in widths if width % 8} == {3}


class Unruly(Discriminator):
    def __init__(self, habit, **shapes):
        super().__init__(**shapes, channel_max=16)
        self.habit = habit

    def forward(self, img, c):
        scores = super().forward(img, c)
        if self.habit == "reads":
            return scores * scores.max().item()
        if self.habit == "draws":
            return scores * torch.rand(())
        if self.habit == "spoils the recording" and torch.cuda.is_current_stream_capturing():
            torch.cuda.synchronize()
        if self.habit == "needs more when recorded" and torch.cuda.is_current_stream_capturing():
            torch.empty(2**40, device=img.device)
        return scores


@pytest.mark.slow
@on_null_gpu()
def test_a_network_that_cannot_be_recorded_takes_ordinary_steps():
    for habit, reason in [
        ("reads", "as .item() does"),
        ("draws", "random numbers on the CPU"),
        ("needs more when recorded", "do not fit in memory"),
        ("spoils the recording", "capture"),
        ("differs", "a replay of Gmain gave other values"),
    ]:
        flags = {**SMALL, "d_class": "test_null_gpu.Unruly", "d_args": {"habit": habit}}
        with notes() as said, training("stylegan2", 16, **flags) as (trainer, steps):
            with (
                mock.patch("training.hardware.graphs._agrees", return_value=False)
                if habit == "differs"
                else contextlib.nullcontext()
            ):
                steps(1)
            counts = steps(2)
            assert torch.cuda.current_stream() == torch.cuda.default_stream()
        (note,) = said()
        assert reason in note, note
        assert (counts.replays, counts.recordings, trainer.iteration) == (0, 0, 3)
        assert counts.own_launches > 100
    del trainer, steps
    torch.empty(GIB, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < GIB  # The allocator still gives memory back.
    with training("stylegan2", 16, **SMALL) as (_, steps):
        assert steps(2).replays > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("megabytes", "preset", "side", "expected"),
    [(12000, "stylegan3-t", 256, 16), (15000, "stylegan3-r", 1024, 4), (81000, "stylegan3-t", 1024, 16)],
)
def test_defaults_fit_the_card(megabytes, preset, side, expected):
    succeed("-c", f"import test_null_gpu as t; t.fits({preset!r}, {side}, {expected})", card=Card(megabytes))


def fits(preset, side, expected):
    with notes() as said, training(preset, side, fit=True) as (trainer, steps):
        steps(2)
        assert (trainer.options.batch_size, trainer.micro_batch, trainer.graphs.is_replaying) == (32, expected, True)
        free, total = torch.cuda.mem_get_info()
        assert free > SPARE * total
    assert said() == []


@pytest.mark.slow
@on_null_gpu(megabytes=2000, spills=True)
def test_under_wsl_a_card_that_would_spill_runs_out_of_memory_instead():
    torch.empty(4 * GIB, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with (
        mock.patch.object(platform, "release", return_value="5.15.167.4-microsoft-standard-WSL2"),
        notes() as said,
        training("stylegan2", 256, batch=16, cbase=16384) as (trainer, steps),
    ):
        steps(3)
    assert trainer.micro_batch < 16
    assert torch.cuda.max_memory_reserved() < 2000 << 20
    assert any("out of memory" in line for line in said())


@pytest.mark.slow
@on_null_gpu(megabytes=8000)
def test_sampling_takes_as_many_images_as_fit():
    for family, side, least in ((stylegan2, 512, 16), (stylegan2, 1024, 8), (stylegan3, 512, 4), (stylegan3, 1024, 2)):
        G = family.Generator(512, 0, 512, side, 3).eval().requires_grad_(False).cuda()
        count, resting = sampling.batch_size(G), torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        G(torch.empty(count, 512, device="cuda"), None)
        assert count >= least, (family, side, count)
        assert torch.cuda.max_memory_allocated() - resting < 4000 << 20
    hog = torch.empty(6500 << 20, dtype=torch.uint8, device="cuda")
    assert (sampling.batch_size(G), hog.is_cuda) == (1, True)


@pytest.mark.slow
@on_null_gpu(capability=75)
def test_bfloat16_on_a_card_without_it_earns_one_warning():
    G = stylegan2.Generator(8, 0, 8, 16, 3, channel_max=16).cuda()
    with notes() as said, torch.no_grad():
        for precision, warnings in (("auto", 0), ("bf16", 1), ("bf16", 1)):
            with stylegan.use_precision(precision):
                G(torch.empty(2, 8, device="cuda"), None)
            assert sum("no instructions for bfloat16" in line for line in said()) == warnings


@pytest.mark.parametrize(
    ("card", "advice"),
    [
        (Card(driver=12020), "the driver stops at 12.2"),
        pytest.param(Card(capability=61, unsupported=True), "is too old", marks=pytest.mark.slow),
    ],
)
def test_a_card_that_cannot_be_used_stops_training_with_advice(card, advice, tmp_path):
    status, output = run("train.py", "--cfg=demo", f"--outdir={tmp_path}", card=card)
    assert status == 1
    assert re.search(rf"(?s){advice}.*pip install.*--device=cpu", output), output
    assert "Traceback" not in output
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_the_cpu_stays_open_beside_a_card_that_cannot_be_used(tmp_path):
    card, flags = Card(driver=12020), ["--cfg=demo", "--kimg=0.016", f"--outdir={tmp_path}"]
    assert "Note: running" not in succeed("train.py", *flags, "--device=cpu", card=card)
    output = succeed("generate.py", f"--network={tmp_path}", "--seeds=0", f"--outdir={tmp_path / 'out'}", card=card)
    assert output.count("Note: running on the CPU. PyTorch is built for CUDA 13") == 1


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "cards"), [("stylegan2", 2), ("stylegan3-t", 1), ("stylegan3-r", 2)])
def test_a_whole_run_stops_and_resumes(preset, cards, tmp_path):
    data, outdir, report = photographs(tmp_path / "photos", 24), tmp_path / "runs", tmp_path / "report"
    flags = [f"--data={data}", f"--cfg={preset}", f"--outdir={outdir}", f"--gpus={cards}", "--batch=16", "--gamma=1"]
    flags += ["--resolution=32", "--cbase=512", "--cmax=16", "--tick=0.5", "--snap=2", "--workers=1", "--continue"]
    flags += ["--metrics=kd_resnet18", "--metric-samples=70"] if preset == "stylegan2" else ["--metrics=none"]
    first = succeed("train.py", *flags, "--kimg=1", NULL_GPU_REPORT=report)
    second = succeed("train.py", *flags, "--kimg=2")
    assert f"Each device takes {16 // cards} of its {16 // cards} images" in first
    assert "Resuming from checkpoint-0000001008" in second
    assert not re.search("Warning|without CUDA graphs", first + second), first + second

    processes = null_gpu.read_report(report)
    assert sorted(sorted(devices) for devices, _ in processes) == [[index] for index in range(cards)]
    assert all(counts.replays > 2 * 63 and counts.faults == 0 for _, counts in processes)
    (folder,) = outdir.iterdir()
    last = json.loads((folder / "stats.jsonl").read_text().splitlines()[-1])
    assert last["Progress/kimg"]["mean"] == 2
    assert last["Resources/peak_gpu_mem_gb"]["mean"] > 0
    assert len(checkpoint_file.decode(checkpoint.find(folder)[0].read_bytes())["ranks"]) == cards
    assert (folder / "metric-kd_resnet18.jsonl").exists() == (preset == "stylegan2")
    assert not next(stylegan.load(folder / "network-snapshot-000002.pkl").parameters()).is_cuda
    if cards == 1:
        succeed("generate.py", f"--network={folder}", "--seeds=0-69", f"--outdir={tmp_path / 'out'}")
        assert len(list((tmp_path / "out").glob("seed*.png"))) == 70


@pytest.mark.slow
@pytest.mark.parametrize("critic", ["dinov2", "resnet18"])
@on_null_gpu()
def test_the_methods_are_replayed_and_never_wait(critic):
    with notes() as said, mock.patch("training.methods._fitting._HEAD_START", 0):
        settings = EVERYTHING | {"critic": critic, "phase_in_labels": True, "fit_first": 0.1, "kimg": 0.24}
        trainer = trainer_for(Blocks(classes=2), torch.device("cuda"), **settings)
        reals = torch.empty(4, 3, 16, 16, device="cuda"), torch.empty(4, 2, device="cuda")
        for start, phases in ((0, {"fitmain"}), (200, {"Gmain", "Greg", "Dmain", "Dreg", "criticboth"})):
            trainer.nimg, trainer.iteration = start, start
            trainer.step(*reals)
            assert {phase.name for phase in trainer.phases if phase.is_active} == phases
            before = Counts.now()
            trainer.step(*reals)
            assert (before.since().waits, before.since().recordings) == (0, 0)
            assert before.since().replays == len([name for name in phases if "reg" not in name]), said()
    assert said() == []
