"""NVIDIA's real compilers on the kernels, and its real headers on our bindings. None of this needs a GPU."""

import ctypes
import functools
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from cuda_host import find_nvcc, gxx, header, require
from helpers import meta_trainer
from torch.utils._python_dispatch import TorchDispatchMode

from stylegan.networks.precision import use_precision
from torch_utils import training_stats
from torch_utils.kernels import cuda, registry
from torch_utils.kernels.cuda import activation, driver, filtering, launcher, nvrtc, tiling
from torch_utils.kernels.errors import BuildError
from torch_utils.kernels.layout import is_channels_last

RESOLUTIONS = (32, 64, 128, 256, 512, 1024)


class Launching(TorchDispatchMode):
    """Sends our operators on the meta device through the real launch code, instead of their shape functions."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "stylegan":
            name = op.__name__.partition(".")[0]
            (getattr(registry, f"_{name}", None) or getattr(cuda, name))(*args)
        result = op(*args, **kwargs or {})
        if op is torch.ops.aten.convolution.default and is_channels_last(args[0]):
            return result.contiguous(memory_format=torch.channels_last)  # As cuDNN does. The meta device forgets.
        return result


@functools.cache
def variants_of(preset, resolution, precision="fp16", **flags):
    """All that one training step launches, regularisers and augmentation included."""
    found = set()
    trainer, batch = meta_trainer(preset, resolution, **flags)
    # Statistics on the meta device cannot be read, and would fail a later test's training run.
    with pytest.MonkeyPatch.context() as patch, use_precision(precision), Launching(), training_stats.withheld():
        patch.setattr(launcher.Launch, "__call__", lambda launch, *_: found.add(launch.variant))
        trainer.step(*batch)
    return frozenset(found)


@functools.cache
def default_variants():
    groups = [variants_of(preset, side) for preset in ("stylegan3-t", "stylegan3-r") for side in RESOLUTIONS]
    groups += [variants_of("stylegan2", 256)]
    return sorted(frozenset().union(*groups), key=repr)


def sample():
    """One variant for each kernel and type."""
    pool = [*default_variants(), *variants_of("stylegan3-r", 32, "bf16")]
    pool += [activation._variant(torch.float64, "swish", "kSecondDerivative")]
    chosen = {(v.name, re.search(r"using (?:T|In) = (.*);", v.definitions)[1]): v for v in sorted(pool, key=repr)}
    return list(chosen.values())


def assert_fit(compiler, variants, capability):
    def problems(variant):
        binary, log = compiler.compile_with_log(variant.source(), capability, ["--ptxas-options=-v"])
        local = re.search(r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads", log).groups()
        shared = int((re.search(r"(\d+) bytes smem", log) or [0, 0])[1])
        fits = binary.startswith(b"\x7fELF") and local == ("0", "0", "0") and shared <= tiling.SHARED_BYTES
        return "" if fits and not re.search(r"\): warning|ptxas warning", log) else f"{variant.definitions}\n{log}\n"

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        assert "".join(pool.map(problems, variants)) == ""


@pytest.fixture
def compiler():
    return require(nvrtc.find(), "a CUDA build of PyTorch")


@pytest.mark.slow
@pytest.mark.parametrize("capability", [75, 80, 90, 120])
def test_every_default_variant_compiles_without_spills(compiler, capability):
    require(capability in compiler.capabilities, f"an NVRTC that knows sm_{capability}")
    assert_fit(compiler, default_variants(), capability)


@pytest.mark.slow
def test_other_types_and_activations_compile_without_spills(compiler):
    curves = ("tanh", "sigmoid", "elu", "selu", "softplus", "swish")
    smooth = [activation._variant(torch.float16, act, mode) for act in curves for mode in activation._ORDERS]
    assert_fit(compiler, [*smooth, *variants_of("stylegan3-r", 32, "bf16")], 80)


@pytest.mark.slow
def test_the_fused_kernel_compiles_without_spills_for_channels_last(compiler):
    def stage(up, down, taps, separable=True):
        return tiling.Stage(*[tiling.AxisConstants(up, down, taps, 0)] * 2, separable)

    chains = [
        (stage(4, 1, 24), stage(1, 2, 12, False), "kRecord"),
        (stage(2, 1, 12, False), stage(1, 4, 24), "kReplay"),
    ]
    chains += [(stage(2, 1, 12), stage(1, 2, 12), "kRecord")]
    assert_fit(
        compiler, [filtering.fused_variant(up, down, torch.half, True, mode)[0] for up, down, mode in chains], 80
    )


@pytest.mark.slow
def test_cuda_12_compiles_for_the_v100():
    paths = [*Path(sys.prefix).glob("cuda-tools/nvidia/cuda_nvrtc/lib/libnvrtc.so.12")]
    assert_fit(nvrtc.Nvrtc(require(paths, "CUDA 12's NVRTC, which `make test` installs")[0]), sample(), 70)


@pytest.mark.slow
def test_nvcc_compiles_without_spills(monkeypatch, capsys):
    compiler, variants = find_nvcc(), sample()
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-Xptxas=-v")
    monkeypatch.setattr("torch_utils.custom_ops.verbosity", "full")
    for variant in variants:
        assert compiler.compile(variant.source(), 80).startswith(b"\x7fELF")
    assert capsys.readouterr().err.count(" 0 bytes stack frame, 0 bytes spill stores") == len(variants)


def test_a_card_newer_than_nvrtc_gets_ptx_and_an_older_one_advice(compiler):
    source = activation._variant(torch.float32, "lrelu", "kValue").source()
    ptx = compiler.compile(source, 990)
    assert b".entry bias_act" in ptx
    assert ptx.endswith(b"\0")
    assert re.search(rb"ld\.global[.\w]*\.v[24]\.", ptx)
    with pytest.raises(BuildError, match=r"too new for this card \(sm_20\)"):
        compiler.compile(source, 20)
    with pytest.raises(BuildError, match='identifier "nothing" is undefined'):
        compiler.compile(source.replace("blockIdx.x", "nothing"), 80)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["stylegan3-t", "stylegan3-r"])
@pytest.mark.parametrize("resolution", RESOLUTIONS)
def test_every_layer_is_fused(preset, resolution):
    # A layer that did not fit would have raised `Unsupported` on its way to the launch.
    fused = [variant for variant in variants_of(preset, resolution) if variant.name == "filtered_lrelu"]
    assert {re.search(r"MODE (\w+)", v.definitions)[1] for v in fused} == {"kForget", "kRecord", "kGradient"}


def c_type(kind):
    """A C++ type of the same kind and size. Handles are pointers, and enumerations are ints."""
    if kind is ctypes.c_char_p:
        return "char*"
    if hasattr(kind, "contents"):
        return f"{c_type(kind._type_)}*"
    return {ctypes.c_void_p: "void*", ctypes.c_int: "int", ctypes.c_uint: "unsigned", ctypes.c_size_t: "size_t"}[kind]


PLAIN = """
#include <type_traits>
template <class T> struct Plain { using type = std::conditional_t<std::is_enum_v<T>, int, T>; };
template <class T> struct Plain<const T> : Plain<T> {};
template <class T> struct Plain<T*> {
    using type = std::conditional_t<std::is_class_v<T>, void, typename Plain<T>::type>*;
};
template <class R, class... A> auto plain(R(A...)) -> typename Plain<R>::type (*)(typename Plain<A>::type...);
"""


def check_signatures(name, signatures, extra=""):
    checks = "".join(
        f"static_assert(std::is_same_v<decltype(plain({function})), int (*)({', '.join(map(c_type, kinds))})>);\n"
        f"#ifdef {function}\n#error {function} is a macro for a newer entry point\n#endif\n"
        for function, kinds in signatures.items()
    )
    gxx("-c", "-x", "c++", "-", source=f'#include "{header(name)}"\n{PLAIN}{checks}{extra}')


def test_bindings_match_the_headers():
    constants = {
        "CUDA_ERROR_OUT_OF_MEMORY": driver._OUT_OF_MEMORY,
        "CUDA_ERROR_STUB_LIBRARY": driver._STUB_LIBRARY,
        "CUDA_ERROR_NO_DEVICE": driver._NO_DEVICE,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": driver._CAPABILITY_MAJOR,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": driver._CAPABILITY_MINOR,
    }
    check_signatures("cuda.h", driver.SIGNATURES, "".join(f"static_assert({k} == {v});" for k, v in constants.items()))
    check_signatures("nvrtc.h", nvrtc.SIGNATURES)
    with pytest.raises(AssertionError, match="static assertion failed"):
        check_signatures("cuda.h", {"cuInit": [ctypes.c_size_t]})
    with pytest.raises(AssertionError, match="newer entry point"):
        check_signatures("cuda.h", {"cuCtxPushCurrent": [ctypes.c_void_p]})
