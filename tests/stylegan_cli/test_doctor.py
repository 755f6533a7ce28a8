import functools
import math
import re

import pytest
import torch
from cuda_host import emulate
from helpers import fail, invoke, python

from stylegan.diagnosis import Machine, findings, kernel_trial
from stylegan_cli.doctor import report_trial
from torch_utils.kernels.cuda.driver import Card
from training.hardware import trial
from training.loss import StyleGAN2Loss

A100, V100, RTX5090, K80 = Card("A100", 80), Card("V100", 70), Card("RTX 5090", 120), Card("K80", 37)
CUDA_13 = {"pytorch_cuda": (13, 0), "architectures": ("sm_75", "sm_80", "sm_90a", "sm_120"), "nvrtc": (13, 0)}
CUDA_12 = {"pytorch_cuda": (12, 1), "architectures": ("sm_50", "sm_70", "sm_86", "sm_90"), "nvrtc": (12, 1)}


def machine(*cards, **facts):
    return Machine(**{"pytorch": "2.x", "driver_cuda": (13, 0), "cards": cards} | facts)


@pytest.mark.parametrize(
    "healthy",
    [
        machine(A100, A100, **CUDA_13, nvcc=(13, 0)),
        machine(Card("RTX 4090", 89), **CUDA_12, driver_cuda=(12, 0)),
        machine(RTX5090, **CUDA_12 | {"architectures": ("sm_90", "compute_90")}),
        machine(**CUDA_13, driver_cuda=None, nvcc=(11, 8)),
        machine(driver_cuda=None),
    ],
)
def test_a_healthy_machine_has_no_findings(healthy):
    assert findings(healthy) == []


@pytest.mark.parametrize(
    ("faulty", "problem", "fix", "is_fatal"),
    [
        (machine(A100), "CPU-only build", "/whl/cu130", True),
        (machine(V100), "CPU-only build", "/whl/cu126", True),
        (machine(A100, **CUDA_13, driver_cuda=(12, 4)), "the driver stops at 12.4", "/whl/cu126", True),
        (machine(V100, **CUDA_13), "V100 (sm_70) is too old", "/whl/cu126", True),
        (machine(K80, **CUDA_12), "too old", "--device=cpu", True),
        (machine(RTX5090, **CUDA_12, driver_cuda=(12, 8)), "RTX 5090 (sm_120) is too new", "/whl/cu128", True),
        (machine(A100, **CUDA_13, nvcc=(11, 8)), "toolkit is 11.8", "with no toolkit", False),
        (machine(A100, **CUDA_13 | {"nvrtc": None}, nvcc=(11, 8)), "toolkit is 11.8", "CUDA_HOME at a 13.0", False),
        (machine(A100, **CUDA_13 | {"nvrtc": None}), "Neither NVRTC nor nvcc", "pip install", False),
        (machine(A100, RTX5090, RTX5090, **CUDA_13), "mixed types", "CUDA_VISIBLE_DEVICES=1,2.", False),
        (machine(**CUDA_13, driver_error="no device"), "offers no GPU: no device", "--gpus=all", True),
    ],
)
def test_each_fault_is_named_with_its_fix(faulty, problem, fix, is_fatal):
    (finding,) = findings(faulty)
    assert problem in finding.problem
    assert fix in finding.fix
    assert finding.is_fatal == is_fatal


def test_the_report_says_which_path_each_operator_takes(kernel_path):
    output = invoke("doctor").output
    assert f"PyTorch           {torch.__version__}" in output
    assert re.search(r"Kernel cache +\S*kernels", output)
    for name in ("bias_act", "upfirdn2d", "filtered_lrelu"):
        assert re.search(rf"{name} +{kernel_path}: ", output)


def test_the_report_explains_a_missing_compiler(tmp_path):
    output = python("-m", "stylegan_cli", "doctor", CXX=tmp_path / "none", STYLEGAN_KERNELS="auto")
    assert re.search(r"C\+\+ compiler +not found", output)
    assert re.search(r"upfirdn2d +portable: Cannot build the CPU kernels", output)


def test_a_cpu_only_pytorch_still_sees_the_cards_through_the_driver(monkeypatch):
    emulate(monkeypatch)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setenv("STYLEGAN_KERNELS", "portable")
    output = fail("doctor")
    assert "up to CUDA 13.0" in output
    assert re.search("GPU 1 +Host sm_80, sm_80", output)
    assert "CPU-only build.\nFix: pip install" in output


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_the_trial_needs_a_gpu():
    assert "NVIDIA GPU" in fail("doctor", "--gpu")


@pytest.fixture
def small_trial(monkeypatch):
    small = functools.partial(kernel_trial.measure_bandwidth, shape=(1, 8, 16, 16))
    monkeypatch.setattr(kernel_trial, "DTYPES", [torch.float32])
    monkeypatch.setattr(kernel_trial, "_MIN_SECONDS", 0)
    monkeypatch.setattr(kernel_trial, "measure_bandwidth", small)
    monkeypatch.setattr(trial, "_STEPS", 2)
    monkeypatch.setattr(trial, "CONFIGURATIONS", [trial.Configuration("stylegan2", 8, 4, cbase=32)])


def test_the_trial_prints_its_three_parts(small_trial, capsys):
    assert report_trial(torch.device("cpu"), math.inf)
    output = capsys.readouterr().out
    assert re.search("filtered_lrelu radial up 4 +ok", output)
    assert "| upfirdn2d blur 61 | " in output
    assert re.search(r"\| stylegan2, 8 px \| 4 \| \d+\.\d \| 0.0 \| 0 \| yes \|", output)


def test_the_trial_fails_on_a_wrong_kernel(small_trial, monkeypatch, capsys):
    emulate(monkeypatch, edit={"gain * point.value, clamp": "point.value, clamp"})
    assert not report_trial(torch.device("cpu"), math.inf)
    assert "bias_act kernel failed its self-check" in capsys.readouterr().out


def test_the_trial_halves_a_batch_that_does_not_fit_and_keeps_its_deadline(small_trial, monkeypatch):
    accumulate, room = StyleGAN2Loss.accumulate_gradients, 2

    def cramped(loss, **arguments):
        if len(arguments["real_img"]) > room:
            raise torch.cuda.OutOfMemoryError
        accumulate(loss, **arguments)

    monkeypatch.setattr(StyleGAN2Loss, "accumulate_gradients", cramped)
    configuration = trial.Configuration("stylegan2", 8, 8, cbase=32)
    assert trial.try_training(configuration, torch.device("cpu"), math.inf).batch == 2
    assert trial.try_training(configuration, torch.device("cpu"), deadline=0) is None
    room = 0
    assert trial.try_training(configuration, torch.device("cpu"), math.inf) is None
