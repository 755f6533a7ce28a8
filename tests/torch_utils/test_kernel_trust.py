"""The cache, the self-check, and the way down to the portable path."""

import os
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pytest
import torch
from cuda_host import emulate
from helpers import ROOT, python
from twins import chain, noise

from torch_utils import kernels
from torch_utils.kernels import cache, cpu
from torch_utils.kernels.cuda import launcher, nvcc, nvrtc
from torch_utils.kernels.errors import BuildError, KernelError
from torch_utils.ops.upfirdn2d import upfirdn2d

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX processes and limits")

RESAMPLE = """
import torch
from torch_utils.ops.upfirdn2d import upfirdn2d
try:
    print([upfirdn2d(torch.ones(1, 1, 2, 2), None, gain=gain).sum().item() for gain in (3, 4)])
except Exception as error:
    print(type(error).__name__, error)
"""
RESULT = "[12.0, 16.0]\n"


def start(cache_dir, **environment):
    environment = os.environ | {"DNNLIB_CACHE_DIR": str(cache_dir), "CXXFLAGS": "-O0"} | environment
    command = [sys.executable, "-c", RESAMPLE]
    return subprocess.Popen(command, cwd=ROOT, env=environment, stdout=-1, stderr=-2, text=True, start_new_session=True)


def finish(process):
    return process.communicate(timeout=300)[0]


@pytest.mark.slow
def test_a_build_survives_a_kill_a_crowd_and_damage(tmp_path):
    place = tmp_path / "a b"
    victim = start(place, TMPDIR=str(tmp_path))
    while not [*tmp_path.glob("stylegan-build-*/build.ninja")]:
        assert victim.poll() is None
        time.sleep(0.005)
    os.killpg(victim.pid, signal.SIGKILL)
    finish(victim)
    assert not [*place.glob("kernels/*")]

    outputs = [finish(process) for process in [start(place) for _ in range(4)]]
    assert all(output.endswith(RESULT) for output in outputs)
    assert any(output.startswith("Building the CPU kernels") for output in outputs)
    assert {path.suffix for path in place.glob("kernels/*")} == {".so"}
    assert finish(start(place)) == RESULT

    for entry in place.glob("kernels/*"):
        entry.write_bytes(entry.read_bytes()[:5000])  # Loading a library that is cut short would crash the process.
    assert finish(start(place)).startswith("Building the CPU kernels")
    assert finish(start(place)) == RESULT


@pytest.fixture
def unwritable(tmp_path, monkeypatch):
    """Nobody can make a folder below a file, not even root."""
    (tmp_path / "file").touch()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path / "file"))
    for name in ("DNNLIB_CACHE_DIR", "XDG_CACHE_HOME", "PYTORCH_KERNEL_CACHE_PATH"):
        monkeypatch.setenv(name, "")
    return tmp_path / f"stylegan-kernels-{os.getuid()}"


def test_a_read_only_home_moves_the_cache_and_says_so_once(unwritable, capsys):
    first, second = (cache.fetch("k", 1, ".bin", lambda data=data: data) for data in (b"built", b"again"))
    assert first == second
    assert (first.parent, first.read_bytes()) == (unwritable, b"built")
    assert capsys.readouterr().err.count("DNNLIB_CACHE_DIR moves them") == 1


def test_a_temporary_folder_that_others_can_write_is_not_used(unwritable):
    unwritable.mkdir()
    unwritable.chmod(0o777)
    assert cache.folder() != unwritable
    assert cache.folder().stat().st_mode & 0o777 == 0o700


def test_entries_in_a_home_that_became_read_only_still_serve(tmp_path, monkeypatch):
    monkeypatch.setenv("DNNLIB_CACHE_DIR", str(tmp_path))
    entry = cache.fetch("k", 1, ".bin", lambda: b"built")
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert cache.fetch("k", 1, ".bin", lambda: b"again") == entry


def test_pytorchs_own_cache_gets_a_folder(unwritable, tmp_path, monkeypatch):
    cache.prepare_pytorch_cache()
    assert Path(os.environ["PYTORCH_KERNEL_CACHE_PATH"]) == unwritable / "pytorch"
    assert (unwritable / "pytorch").is_dir()
    monkeypatch.setenv("PYTORCH_KERNEL_CACHE_PATH", "")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    cache.prepare_pytorch_cache()
    assert (tmp_path / "home/.cache/torch/kernels").is_dir()
    assert os.environ["PYTORCH_KERNEL_CACHE_PATH"] == ""


@pytest.mark.long
def test_without_a_compiler_auto_warns_once_and_native_fails(tmp_path):
    auto, native = (python("-c", RESAMPLE, CXX=tmp_path / "none", STYLEGAN_KERNELS=mode) for mode in ("auto", "native"))
    assert auto.count("Using portable PyTorch operators") == 1
    assert auto.endswith(RESULT)
    assert native.startswith("BuildError Cannot build the CPU kernels")
    assert "apt install g++" in native


@pytest.fixture
def first_use(monkeypatch):
    monkeypatch.setattr(kernels, "_verdicts", {})
    monkeypatch.setattr(kernels, "_failures", {})


def assert_falls_back_once(monkeypatch, kind, reason):
    monkeypatch.setenv("STYLEGAN_KERNELS", "auto")
    x = noise((1, 2, 8, 8))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            torch.testing.assert_close(chain(x), chain(x, impl="ref"))
    (warning,) = caught
    assert reason in str(warning.message)
    monkeypatch.setenv("STYLEGAN_KERNELS", "native")
    with pytest.raises(kind, match=reason):
        chain(x)


def test_a_wrong_cpu_kernel_is_never_used(first_use, monkeypatch):
    right = cpu.filtered_lrelu
    monkeypatch.setattr(cpu, "filtered_lrelu", lambda *arguments: right(*arguments) * 1.01)
    assert_falls_back_once(monkeypatch, KernelError, "filtered_lrelu kernel failed its self-check")
    assert kernels.failure("upfirdn2d", torch.device("cpu")) is None


def test_a_wrong_cuda_kernel_is_never_used(monkeypatch):
    emulate(monkeypatch, edit={"gain * sums[m][n][c]": "sums[m][n][c]"})
    assert_falls_back_once(monkeypatch, KernelError, "upfirdn2d kernel failed its self-check")


def test_cuda_without_a_compiler_falls_back(monkeypatch):
    choose = launcher.compiler.__wrapped__
    emulate(monkeypatch, edit={"a compiler of its own": ""})
    monkeypatch.setattr(launcher, "compiler", choose)
    for module in (nvrtc, nvcc):
        monkeypatch.setattr(module, "find", lambda: None)
    assert_falls_back_once(monkeypatch, BuildError, "neither NVRTC nor nvcc was found")


def test_a_binary_that_the_driver_refuses_falls_back(monkeypatch):
    emulate(monkeypatch, edit={"a compiler of its own": ""})
    monkeypatch.setattr(launcher, "binary", lambda *_: b"\x7fELF for another card")
    assert_falls_back_once(monkeypatch, BuildError, "Update NVIDIA's driver")


@pytest.mark.parametrize(
    ("setting", "has_nvrtc", "chosen"), [("", True, "NVRTC"), ("", False, "nvcc"), ("nvcc", True, "nvcc")]
)
def test_nvrtc_comes_first(setting, has_nvrtc, chosen, monkeypatch):
    monkeypatch.setenv("STYLEGAN_CUDA_COMPILER", setting)
    monkeypatch.setattr(nvrtc, "find", lambda: "NVRTC" if has_nvrtc else None)
    monkeypatch.setattr(nvcc, "find", lambda: "nvcc")
    assert launcher.compiler.__wrapped__() == chosen


@pytest.mark.parametrize("surroundings", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")])
def test_the_self_check_leaves_no_trace(first_use, surroundings):
    x, state = noise((1, 2, 8, 8)), torch.get_rng_state()
    with surroundings():
        chain(x)
    assert all(kernels._verdicts.values())
    assert len(kernels._verdicts) == 3
    assert torch.equal(torch.get_rng_state(), state)


def test_the_first_use_may_come_inside_a_backward_pass(first_use):
    x, results = torch.ones(1, 1, 2, 2, requires_grad=True), []

    @torch.enable_grad()
    def hook(grad):
        results.append(upfirdn2d(grad.detach().requires_grad_(), None, gain=3).sum().item())

    x.register_hook(hook)
    x.sum().backward()
    assert results == [12]
