"""The checks that need a real card: `pytest -m gpu`."""

import math

import pytest
import torch
from conformance import SNAPSHOTS, error, snapshot
from helpers import succeed
from hypothesis import given, settings
from hypothesis import strategies as st
from test_cuda_host import LAYERS, activate, blur, layer
from test_graphs import train
from test_ops import OPERATIONS, cases, check
from twins import CHECKS, assert_same, derivatives, eighths, noise

import stylegan
from torch_utils import kernels
from torch_utils.ops.upfirdn2d import upfirdn2d
from training.hardware.trial import Configuration, try_training

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _native_and_exact(monkeypatch):
    monkeypatch.setenv("STYLEGAN_KERNELS", "auto")  # The CPU may have no kernels, for lack of a compiler. The GPU must.
    with stylegan.use_precision("auto"):  # PyTorch's default lets convolutions use tf32.
        yield
    for operator in ("bias_act", "upfirdn2d", "filtered_lrelu", "modulate"):
        assert kernels.failure(operator, torch.device("cuda")) is None


@cases(*OPERATIONS)
def test_conformance(operation, case):
    check(operation, case, "cuda")


@pytest.mark.parametrize("drawn", CHECKS)
@settings(max_examples=20)
@given(data=st.data())
def test_awkward_inputs(drawn, data):
    drawn(data.draw, "cuda")


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("name", LAYERS)
def test_layers_of_many_tiles(name, layout):
    assert_same(layer(name), [eighths((2, 6, 150, 150)), eighths(6, 5)], torch.float32, layout, layout, "cuda")


def test_a_side_stream():
    x, f = noise((2, 5, 40, 40), device="cuda"), noise((4, 4), device="cuda")
    expected, busy = upfirdn2d(x, f), torch.ones(8192, 8192, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        late = x * ((busy @ busy)[0, 0] / 8192)  # A kernel on any other stream would read this before it is written.
        assert torch.equal(upfirdn2d(late, f), expected)


def test_every_device_while_the_first_is_current():
    x = eighths((2, 5, 40, 40))
    expected = derivatives(layer("t"), [x], "contiguous")
    for index in range(torch.cuda.device_count()):
        got = derivatives(layer("t"), [x.to(f"cuda:{index}")], "contiguous")
        assert max(map(error, got, expected)) < 1e-5
        assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("op", [layer("t"), blur, activate])
def test_more_than_two_to_the_31_elements(op):
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB")
    x = torch.randn(2**14 + 1, 8, 128, 128, dtype=torch.float16, device="cuda")
    assert torch.equal(op(x)[-1:], op(x[-1:].clone()))


@pytest.mark.parametrize("name", SNAPSHOTS)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("auto", 2e-2)])
def test_generators_draw_what_they_draw_on_a_cpu(name, precision, tolerance):
    G = snapshot(name)["G_ema"]
    z, c = torch.randn(3, G.z_dim), torch.eye(3, G.c_dim)
    expected = G(z, c, noise_mode="const")
    with stylegan.use_precision(precision):
        assert error(G.cuda()(z.cuda(), c.cuda(), noise_mode="const"), expected) < tolerance


@pytest.mark.parametrize("preset", ["stylegan2", "stylegan3-t", "stylegan3-r"])
def test_training_never_waits(preset):
    outcome = try_training(Configuration(preset, 64, 4, cbase=2048), torch.device("cuda"), math.inf)
    assert outcome.is_finite
    assert outcome.waits == 0


@pytest.mark.parametrize("preset", ["stylegan2", "stylegan3-t"])
def test_cuda_graphs_train_as_ordinary_steps_do(preset):
    with stylegan.use_precision("fp32"):
        got, expected = (train(preset, device="cuda", cuda_graphs=on)[1] for on in (True, False))
    for name, statistic in expected.items():
        assert got[name].num == statistic.num
        assert got[name].mean == pytest.approx(statistic.mean, rel=0.01, abs=1e-3)


def test_the_demo_trains_and_its_snapshot_opens_on_a_cpu(tmp_path):
    succeed("train", "--cfg=demo", "--kimg=0.2", "--aug=ada", "--metrics=none", "--device=cuda", f"--outdir={tmp_path}")
    assert next(stylegan.generate(stylegan.load(next(tmp_path.glob("*/*.pkl"))), [0])).std() > 0
