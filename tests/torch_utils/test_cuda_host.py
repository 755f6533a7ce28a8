"""The CUDA kernels and their launcher, run on the CPU by `cuda_host`. Shared memory starts every block as NaN."""

import ctypes
import os
import subprocess
import sys
import threading
import types

import pytest
import torch
from conformance import error
from cuda_host import emulate, require
from helpers import python
from hypothesis import given, settings
from hypothesis import strategies as st
from test_ops import cases, check
from twins import CHECKS, LAYOUTS, assert_same, eighths, fused_filter, fused_finish, fused_operands, noise

from torch_utils.kernels.cuda import activation, driver, launcher
from torch_utils.kernels.errors import KernelError
from torch_utils.ops.bias_act import bias_act
from torch_utils.ops.filtered_lrelu import filtered_lrelu
from torch_utils.ops.modulate import Finish, modulate
from torch_utils.ops.upfirdn2d import upfirdn2d

pytestmark = pytest.mark.long

quick, slow = pytest.mark.cuda_host, pytest.mark.slow

# StyleGAN3's layers: the taps on the way up and down, the upsampling factor and the padding.
LAYERS = {
    "t": ((12,), (12,), 2, [9, 8, 9, 8]),
    "t-up": ((24,), (12,), 4, [-6, -9, -6, -9]),
    "r": ((12,), (12, 12), 2, [11, 10, 11, 10]),
    "r-up": ((24,), (12, 12), 4, [-2, -5, -2, -5]),
}


def layer(name):
    up_taps, down_taps, up, padding = LAYERS[name]

    def op(x, b=None, **impl):
        fu, fd = eighths(up_taps, 3, x.device), noise(down_taps, 4, x.device)
        return filtered_lrelu(x, fu, fd, b, up, 2, padding, 2, 0.25, 41.3, **impl)

    return op


def blur(x, **impl):
    return upfirdn2d(x, noise((4, 4), 3, x.device), padding=2, **impl)


def long_blur(x, **impl):
    return upfirdn2d(x, noise(31, 3, x.device), padding=15, **impl)


def activate(x, **impl):
    return bias_act(x, eighths(x.shape[1], 5, x.device), act="lrelu", clamp=1.1, **impl)


def scale(x, **impl):
    finish = Finish(eighths(x.shape[2:], 7, x.device), None, eighths(x.shape[1], 5, x.device), "lrelu", 2, 1.13)
    return modulate(x, eighths(x.shape[:2], 4, x.device), finish, **impl)


@pytest.fixture
def host(monkeypatch):
    return emulate(monkeypatch)


@quick
@cases("bias_act", "upfirdn2d", "filter2d", "upsample2d", "downsample2d", "filtered_lrelu")
def test_conformance_in_both_thread_orders(host, operation, case):
    before = host.launches
    for host.reverse_order in (0, 1):
        check(operation, case)
    only_adds = operation == "bias_act" and case["args"].items() <= {("act", "linear"), ("b", None)}
    assert host.launches > before or only_adds


@quick
@pytest.mark.parametrize("name", LAYERS)
def test_tiles_join_without_seams(host, name):
    shape = (1, 2, 70, 45) if "up" in name else (1, 2, 125, 70)
    assert_same(layer(name), [eighths(shape), eighths(2, 5)], torch.float32, "contiguous", "channels_last")


def fused_layer(name):
    up_taps, down_taps, up, padding = LAYERS[name]
    clamp = 41.337  # Many samples exceed it, and none equals it.
    return fused_filter(up_taps, down_taps, up, 2, padding, clamp)


@quick
@pytest.mark.parametrize(("name", "layout"), [("t", "contiguous"), ("t", "channels_last"), ("r-up", "channels_last")])
def test_fused_sums_count_every_sample_once(host, name, layout):
    inputs = fused_operands((1, 2, 40, 33) if "up" in name else (1, 2, 125, 70))
    host.reverse_order = layout == "contiguous"
    assert_same(fused_layer(name), inputs, torch.float32, layout, layout)


@quick
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("op", [fused_layer("t"), fused_finish(clamp=None)], ids=["filter", "finish"])
def test_fused_layers_pass_their_self_check_in_half_precision(host, op, dtype):
    x, *factors = fused_operands((2, 8, 12, 12))
    inputs = [LAYOUTS["channels_last"](x).to(dtype), *factors]
    got = torch.autograd.grad(op(*[t.requires_grad_() for t in inputs]).sum(), inputs)
    expected = torch.autograd.grad(op(inputs[0].float(), *factors, impl="ref").sum(), inputs)
    assert max(map(error, got, expected)) < 4 * torch.finfo(dtype).eps


@quick
@pytest.mark.parametrize("barrier", ["Step 3 has finished", "All values are in place"])
def test_the_barriers_of_the_fused_sums_are_needed(monkeypatch, barrier):
    emulate(monkeypatch, edit={f"__syncthreads();  // {barrier}": ";  //"})
    with pytest.raises(KernelError, match="filtered_lrelu kernel failed its self-check"):
        fused_layer("t")(*[tensor.requires_grad_() for tensor in fused_operands((1, 1, 12, 12))])


@quick
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("op", [layer("t"), blur, long_blur, activate, scale])
def test_half_precision_is_rounded_once(host, op, dtype):
    x = LAYOUTS["channels_last"](noise((2, 24, 9, 11)).to(dtype))
    x[0, 0, 0, 0] = torch.nan
    y = op(x)
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert y.isnan().any()
    torch.testing.assert_close(y, op(x.float().contiguous()).to(dtype), rtol=0, atol=0, equal_nan=True)


@quick
@pytest.mark.parametrize(
    ("op", "layout"), [(layer("t"), "contiguous"), (blur, "channels_last"), (activate, "contiguous")]
)
def test_more_than_two_to_the_32_elements(host, op, layout):
    """Only the last blocks run, so that all but a corner of the tensors stays address space."""
    shape = (2**15 + 1, 8, 128, 128)
    try:
        x = torch.empty(shape, dtype=torch.float16, memory_format=getattr(torch, layout.replace("ous", "ous_format")))
        torch.empty_like(x)
    except RuntimeError:
        pytest.skip("needs 17 GB of address space")
    x[-1] = noise(shape[1:])
    expected = op(x[-1:].clone())
    host.first_block = -130
    assert torch.equal(op(x)[-1:], expected)


@quick
def test_launches_use_the_tensors_device_and_its_current_stream(host, monkeypatch):
    streams = {0: 107, 1: 209}
    monkeypatch.setattr(launcher, "current_stream", streams.get)
    variant, x, seen = activation._variant(torch.float32, "lrelu", "kValue"), torch.ones(5), []

    def launch(index):
        y, context = torch.zeros(5), ctypes.c_void_p(1)
        numbers = {"size": 5, "channels": 1, "stride": 1, "alpha": 1, "gain": 3, "clamp": 9}
        launcher.Launch(variant, torch.device("cuda", index), 1, **numbers)(x, None, None, y)
        driver.call("cuCtxGetCurrent", ctypes.byref(context))
        seen.append((host.last_device, host.last_stream, y.sum().item(), context.value))

    launch(0)
    launch(1)
    streams[1] = 211
    autograd = threading.Thread(target=launch, args=[1])  # Like autograd's threads, it starts with no context.
    autograd.start()
    autograd.join()
    assert seen == [(0, 107, 15, None), (1, 209, 15, None), (1, 211, 15, None)]
    streams[0] = 209
    with pytest.raises(driver.DriverError, match="CUDA error in cuLaunchKernel: refused"):
        launch(0)


@quick
@pytest.mark.parametrize("barrier", ["The taps", "From columns", "A 2-D filter", "From rows"])
def test_every_barrier_is_needed(monkeypatch, barrier):
    host = emulate(monkeypatch, edit={f"__syncthreads();  // {barrier}": ";  //"})
    host.reverse_order = barrier in ("The taps", "A 2-D filter")
    x = eighths((1, 1, 8, 8)).requires_grad_(barrier == "A 2-D filter")
    with pytest.raises(KernelError, match="filtered_lrelu kernel failed its self-check"):
        layer("r")(x)


@quick
@pytest.mark.parametrize(("layout", "shape"), [("contiguous", (2, 3, 96, 100)), ("channels_last", (2, 36, 24, 25))])
def test_modulation_sums_over_many_blocks(host, layout, shape):
    """A block takes 8192 pixels of one channel or, channels-last, 256 pixels of 32 channels."""
    noise_map = eighths((2, 1, *shape[2:]), 7)

    def op(x, factors, strength, b, **impl):
        return modulate(x, factors, Finish(noise_map, strength, b, "lrelu", 2, 1.13), **impl)

    inputs = [eighths(shape), eighths(shape[:2], 4), torch.tensor(0.5), eighths(shape[1], 5)]
    for host.reverse_order in (0, 1):
        assert_same(op, inputs, torch.float32, layout, layout)
    assert_same(fused_finish(noise_map), [*fused_operands(shape), torch.tensor(0.5)], torch.float32, layout, layout)


@quick
def test_the_barrier_of_modulation_is_needed(monkeypatch):
    emulate(monkeypatch, edit={"__syncthreads();  // Each level": ";  //"})
    with pytest.raises(KernelError, match="modulate kernel failed its self-check"):
        scale(eighths((1, 1, 8, 8)).requires_grad_())


@quick
def test_filters_too_large_to_fuse_run_as_native_steps(host):
    def op(x, **impl):
        return filtered_lrelu(x, eighths(40, 3), eighths(33, 4), None, 2, 2, 35, 2, 0.25, **impl)

    assert_same(op, [eighths((1, 2, 5, 6))], torch.float32, "contiguous", "contiguous")
    before = host.launches
    op(eighths((1, 2, 5, 6)).requires_grad_())
    assert host.launches - before == 5


@slow
@pytest.mark.parametrize("drawn", CHECKS)
@settings(max_examples=30)
@given(data=st.data())
def test_awkward_inputs(drawn, data):
    with pytest.MonkeyPatch.context() as patch:
        emulate(patch).reverse_order = data.draw(st.booleans())
        drawn(data.draw)


def run_under_sanitiser(edit):
    with pytest.MonkeyPatch.context() as patch:
        flags = ["-O1", "-fsanitize=address,alignment", "-fsanitize-undefined-trap-on-error"]
        emulate(patch, *flags, "-fsanitize-sections=shared_memory", edit=edit)
        patch.setattr("torch_utils.kernels.selfcheck.run", lambda case: None)
        for op in (*map(layer, LAYERS), blur, long_blur, activate, scale):
            for layout, channels in (("contiguous", 2), ("channels_last", 5), ("misaligned", 4)):
                assert_same(op, [eighths((1, channels, 67, 37))], torch.float32, layout, layout)
        for op in (fused_layer("t-up"), fused_finish()):
            assert_same(op, fused_operands((1, 5, 67, 37)), torch.float32, "channels_last", "channels_last")


@slow
def test_address_sanitiser_finds_nothing_but_a_planted_overrun(host):
    # The sanitiser has to come first in a process, and to find the C++ runtime whose exceptions it intercepts.
    paths = [subprocess.getoutput(f"g++ -print-file-name={name}") for name in ("libasan.so", "libstdc++.so")]
    require(all("/" in path for path in paths), "libasan")
    environment = {"LD_PRELOAD": " ".join(paths), "ASAN_OPTIONS": "detect_leaks=0"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    script = "import test_cuda_host as t; t.run_under_sanitiser({})"
    python("-c", script.format(None), **environment)
    for edit, report in (
        ({"within(row + i, height)": "within(row + i, height + 1)"}, "heap-buffer-overflow"),
        ({"tile[kTileRows * kPitch]": "tile[(kHighRows - 1) * kPitch]"}, "global-buffer-overflow"),
    ):
        with pytest.raises(AssertionError, match=report):
            python("-c", script.format(edit), **environment)


def traffic(monkeypatch, op, layout, edit=None):
    """The counters of traffic.h, in float16, for one block in the midst of the forward and of the backward launch."""
    shape, block = ((1, 1, 300, 300), 22) if layout == "contiguous" else ((1, 16, 200, 200), 88)
    host = emulate(monkeypatch, "-fsanitize=thread", edit=edit)
    monkeypatch.setattr("torch_utils.kernels.selfcheck.run", lambda case: None)
    names = ("shared_requests", "bank_conflicts", "global_bytes", "sector_bytes", "widest_access")
    for name in names:
        setattr(host, name, 0)
    host.first_block = host.last_block = block
    y = op(LAYOUTS[layout](torch.zeros(shape, dtype=torch.float16)).requires_grad_())
    y.backward(torch.zeros_like(y))
    return types.SimpleNamespace(**{name: getattr(host, name) for name in names})


@slow
@pytest.mark.parametrize(("layout", "least"), [("contiguous", 0.7), ("channels_last", 0.25)])
@pytest.mark.parametrize("name", LAYERS)
def test_fused_kernel_has_no_bank_conflicts_and_fills_its_sectors(monkeypatch, name, layout, least):
    counted = traffic(monkeypatch, layer(name), layout)
    assert counted.shared_requests > 1000
    assert counted.bank_conflicts == 0
    assert counted.global_bytes >= least * counted.sector_bytes > 0


@slow
def test_an_even_pitch_would_have_bank_conflicts(monkeypatch):
    assert traffic(monkeypatch, layer("t"), "contiguous", {"int kPitch = ": "int kPitch = 1 + "}).bank_conflicts > 0


@slow
@pytest.mark.parametrize(
    ("op", "layout"), [(activate, "contiguous"), (activate, "channels_last"), (blur, "channels_last")]
)
def test_wide_loads_waste_nothing(monkeypatch, op, layout):
    counted = traffic(monkeypatch, op, layout)
    assert counted.widest_access == 16
    assert counted.global_bytes >= 0.95 * counted.sector_bytes
