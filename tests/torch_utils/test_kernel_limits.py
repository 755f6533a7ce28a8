"""Empty tensors, extreme clamps, absurd sizes and refused memory: the kernels do as the portable path does."""

import functools
import json
import sys

import pytest
import torch
import torch.nn.functional as F
from cuda_host import emulate
from helpers import operators_run, python
from twins import LAYOUTS, assert_same, derivatives, eighths, fused_filter, fused_finish, fused_operands

from stylegan.devices import is_out_of_memory
from torch_utils.kernels import cpu
from torch_utils.kernels.cpu import library
from torch_utils.kernels.resampling import Axis, Resampling
from torch_utils.ops import conv2d_gradfix, winograd
from torch_utils.ops.bias_act import bias_act
from torch_utils.ops.filtered_lrelu import filtered_lrelu
from torch_utils.ops.modulate import Finish, modulate
from torch_utils.ops.upfirdn2d import upfirdn2d

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX processes and limits")

channels_last = LAYOUTS["channels_last"]
TAPS = eighths(4, 3)


def operator_case(name, shape, clamp=None):
    """An operator and its inputs."""
    x, gains, b, styles = fused_operands(shape)
    x = channels_last(x)
    return {
        "lrelu": (functools.partial(bias_act, act="lrelu", clamp=clamp), [x, b]),
        "tanh": (functools.partial(bias_act, act="tanh", clamp=clamp), [x, b]),
        "upfirdn2d": (functools.partial(upfirdn2d, f=TAPS, up=2, padding=5), [x]),
        "filtered_lrelu": (
            lambda x, b, **impl: filtered_lrelu(x, TAPS, TAPS, b, 2, 2, 5, 2, 0.25, clamp, **impl),
            [x, b],
        ),
        "modulate": (functools.partial(modulate, finish=Finish(act="lrelu", clamp=clamp)), [x, gains]),
        "fused_finish": (fused_finish(clamp=clamp), [x, gains, b, styles]),
        "fused_filter": (fused_filter((4,), (4,), 2, 2, 5, clamp), [x, gains, b, styles]),
    }[name]


CLAMPING = ["lrelu", "tanh", "filtered_lrelu", "modulate", "fused_finish", "fused_filter"]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda_host)])
def backend(request, monkeypatch):
    if request.param == "cuda":
        emulate(monkeypatch)


@pytest.mark.parametrize("name", CLAMPING)
def test_a_clamp_of_zero_gives_zeros_and_no_gradient(name, backend):
    op, inputs = operator_case(name, (2, 3, 7, 9), clamp=0)
    inputs[0][:, 0] = 0  # With no bias, these samples lie on the bound, as do those that the padding adds.
    inputs = [tensor * 0 if tensor.ndim == 1 else tensor for tensor in inputs]
    for path in (op, functools.partial(op, impl="ref")):
        assert not any(result.any() for result in derivatives(path, inputs, "contiguous"))


@pytest.mark.parametrize("name", CLAMPING)
def test_a_clamp_past_the_largest_number_does_nothing_and_nan_is_refused(name, kernel_path):
    results = [derivatives(*operator_case(name, (2, 3, 7, 9), clamp), "contiguous") for clamp in (1e300, 1e6)]
    torch.testing.assert_close(*results, rtol=0, atol=0)
    op, inputs = operator_case(name, (2, 3, 7, 9), torch.nan)
    with pytest.raises(ValueError, match="clamp must be None or at least 0"):
        op(*inputs)


@pytest.mark.parametrize("name", [*CLAMPING, "upfirdn2d"])
def test_empty_tensors(name, backend):
    for shape in ((0, 3, 7, 9), (2, 0, 7, 9), (2, 3, 0, 9), (2, 3, 7, 0), (2, 3, 0, 0)):
        op, inputs = operator_case(name, shape, clamp=1.1)
        results = derivatives(op, inputs, "contiguous")
        torch.testing.assert_close(results, derivatives(functools.partial(op, impl="ref"), inputs, "contiguous"))
        assert not any(result.any() for result in results)
        assert op(*inputs).add_(1).eq(1).all()  # Padding gives pixels, and each has memory of its own.


def outcome(op, *inputs):
    """The result and its gradients, or the kind of error."""
    try:
        return derivatives(op, inputs, "contiguous")
    except RuntimeError as error:
        return type(error)


@pytest.mark.parametrize(
    ("name", "shape", "weight", "options"),
    [
        ("conv2d", (0, 16, 16, 16), (16, 16, 3, 3), {"padding": 1}),
        ("conv2d", (2, 16, 0, 16), (16, 16, 3, 3), {"padding": 2}),
        ("conv2d", (2, 16, 16, 16), (0, 16, 3, 3), {"padding": 1}),
        ("conv_transpose2d", (0, 16, 16, 16), (16, 16, 3, 3), {"stride": 2}),
        ("conv_transpose2d", (2, 4, 2, 2), (4, 4, 1, 1), {"padding": 1}),
        ("conv_transpose2d", (2, 4, 5, 5), (4, 4, 3, 3), {"output_padding": -1}),
    ],
)
def test_convolutions_at_the_edge_do_as_pytorch_does(name, shape, weight, options):
    inputs = channels_last(eighths(shape)), eighths(weight, 2)
    ours, theirs = (outcome(functools.partial(getattr(m, name), **options), *inputs) for m in (conv2d_gradfix, F))
    if theirs is RuntimeError:
        assert ours is RuntimeError
    else:
        torch.testing.assert_close(ours, theirs)


def test_operands_that_are_too_small_are_refused():
    for name in ("fused_finish", "fused_filter"):
        op, inputs = operator_case(name, (2, 16, 16, 16))
        for index in (1, 2, 3):
            with pytest.raises(ValueError, match="does not fit"):
                op(*inputs[:index], inputs[index][:1], *inputs[index + 1 :])
    x, weight = inputs[0], eighths((16, 16, 3, 3))
    for scales in ({"styles": torch.ones(1, 16)}, {"gains": torch.ones(2, 1)}):
        with pytest.raises(ValueError, match="does not fit"):
            winograd.convolve(x, weight, 1, **scales)
    for operands in ((x, weight[:, :8]), (x[:, :8], weight[:, :8]), (x, weight[:, :, :2, :2])):
        with pytest.raises(ValueError, match="1x1 or 3x3 weights for at least 16 channels"):
            winograd.convolve(*operands, 1)
    assert winograd.convolve(x[:0], weight, 1).shape == (0, 16, 16, 16)


@pytest.mark.parametrize(
    "op",
    [
        functools.partial(upfirdn2d, f=TAPS, down=2**24),
        functools.partial(upfirdn2d, f=TAPS, up=300, down=301),
        functools.partial(upfirdn2d, f=eighths((1, 5000), 3), padding=[2500, 0]),
        functools.partial(upfirdn2d, f=eighths((200, 200), 3), padding=97),
        functools.partial(filtered_lrelu, fu=TAPS, fd=TAPS, down=2**24, gain=2),
    ],
    ids=["down", "up", "long filter", "large filter", "filtered_lrelu"],
)
def test_outsize_geometry_with_a_small_result_is_computed(op):
    x = eighths((1, 2, 7, 9))
    with operators_run() as names:
        op(x)
    assert "stylegan::filtered_lrelu" not in names
    assert "aten::convolution" in names
    assert_same(op, [x], torch.float32, "contiguous", "contiguous")


@pytest.mark.parametrize("argument", ["up", "down", "padding"])
@pytest.mark.parametrize("size", [2**31, 2**62, 2**70])
def test_absurd_geometry_is_refused(argument, size, kernel_path):
    for op in (upfirdn2d, filtered_lrelu):
        with pytest.raises(ValueError, match="can be at most 2147483647"):
            op(eighths((1, 2, 7, 9)), TAPS, **{argument: size})


@pytest.mark.cuda_host
def test_cuda_refuses_positions_that_need_more_than_32_bits(monkeypatch):
    emulate(monkeypatch)
    x = torch.zeros(()).expand(1, 1, 1, 2**29)
    with pytest.raises(ValueError, match="axis this long"):
        upfirdn2d(x, None, up=(4, 1), down=(4, 1))
    with pytest.raises(ValueError, match="axis this long"):
        filtered_lrelu(x, up=4, down=4)


@pytest.mark.cuda_host
def test_cuda_has_a_tile_for_factors_larger_than_the_filters(monkeypatch):
    emulate(monkeypatch)
    op, x = (
        functools.partial(filtered_lrelu, fu=TAPS, fd=TAPS, up=16, down=16, padding=1, gain=2),
        eighths((1, 2, 7, 9)),
    )
    expected = op(x, impl="ref")
    assert expected.any()
    torch.testing.assert_close(op(x), expected)


@pytest.mark.parametrize("down", [2**45, 2**55], ids=["past all memory", "past a vector's length"])
@pytest.mark.parametrize("threads", ["one", "PyTorch's", "own"])
def test_an_exception_on_any_thread_becomes_an_error(down, threads, monkeypatch):
    """The operators never ask this of a kernel. Its scratch memory grows with `down`."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1 if threads == "one" else 3)
    if threads == "own":
        monkeypatch.setattr(library, "_thread_pool", lambda: None)
    plan = Resampling(Axis(1, down, 0, 0, 1), Axis(1, 1, 0, 0, 1), False, 1.0)
    with pytest.raises(RuntimeError, match="upfirdn2d kernel can't allocate memory") as caught:
        cpu.upfirdn2d(torch.zeros(1, 64, 4096, 2), None, plan)
    assert is_out_of_memory(caught.value)


# Each kernel runs with no address space to spare, which also leaves none for a thread's stack.
STARVE = """
import json, resource, psutil, torch
from torch_utils.kernels import cpu
from torch_utils.kernels.cpu import convolution, library
from torch_utils.ops import _stages

def images(*shape):
    return torch.ones(shape).contiguous(memory_format=torch.channels_last)

def starved(kernel):
    def run(*arguments):
        limits = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**18, limits[1]))
        try:
            return kernel(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_AS, limits)
    return run

x, weight, column, curve = images(1, 512, 4, 4), torch.ones(512, 512, 3, 3), images(1, 2, 2**15, 1), (0.2, 1.0, 9.0)
small, taps, nothing, row = images(1, 2, 8, 8), torch.ones(512), (None,) * 3, torch.ones(1, 2**20)
plans = _stages.plan((taps, taps), 1, 1, 511, 1, False)
record = cpu.empty_record(small, plans[0].output_size(small.shape))
chain = nothing, (taps, taps), plans, 0.2, 9.0, record
calls = {
    "bias_act": lambda: cpu.bias_act(row, row[0], 1, *curve),
    "bias_act_gradient": lambda: cpu.bias_act_gradient(row, row, *curve),
    "modulate": lambda: cpu.modulate(column, torch.ones(1, 2), None, *nothing, *curve),
    "modulate_gradient": lambda: cpu.modulate_gradient(column, None, column, torch.ones(1, 2), None, *curve)[1],
    "upfirdn2d": lambda: cpu.upfirdn2d(small, taps, plans[0]),
    "filtered_lrelu": lambda: cpu.filtered_lrelu(small, *chain, False),
    "filtered_lrelu_gradient": lambda: cpu.filtered_lrelu_gradient(small, small, *chain)[0],
    "convolve": lambda: convolution.convolve(x, None, weight, (4, 4), 1, 1, False, None, None, *nothing, *curve),
    "kernel_energy": lambda: convolution.kernel_energy(weight),
    "weight_gradient": lambda: convolution.weight_gradient(x, x, 1, 1),
    "direct_x": lambda: convolution.convolve_directly(weight, x, 0, x.shape, 1, 1),
    "direct_weight": lambda: convolution.convolve_directly(x, x, 1, weight.shape, 1, 1),
    "direct_y": lambda: convolution.convolve_directly(x, weight, 2, x.shape, 1, 1),
}
assert calls.keys() == library._SIGNATURES.keys()
loaded, outcomes = library.library(torch.float32), {}
library._thread_pool = lambda: None
for name, call in calls.items():
    kernel = getattr(loaded, name)
    torch.get_num_threads = lambda: 3
    setattr(loaded, name, starved(kernel))
    try:
        result = call()
    except RuntimeError as error:
        outcomes[name] = str(error)
    else:
        torch.get_num_threads = lambda: 1
        setattr(loaded, name, kernel)
        outcomes[name] = torch.equal(result, call())
print(json.dumps(outcomes))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space, and glibc's settings")
def test_every_kernel_survives_a_refused_allocation():
    output = python("-c", STARVE, MALLOC_ARENA_MAX=1, MALLOC_MMAP_THRESHOLD_=2**16, OMP_NUM_THREADS=1)
    outcomes = json.loads(output.splitlines()[-1])
    # These need no memory but what Python lends them, and do without the threads.
    for name in ("bias_act_gradient", "modulate", "kernel_energy", "convolve", "weight_gradient"):
        assert outcomes.pop(name) is True
    assert len(outcomes) == 8
    for name, message in outcomes.items():
        assert f"The {name} kernel can't allocate memory" in message
