"""Facts about this machine. The driver is asked directly, so they hold even where PyTorch sees no GPU."""

import dataclasses
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dnnlib.errors import first_line
from stylegan.networks.precision import as_features
from torch_utils import kernels
from torch_utils.kernels import registry
from torch_utils.kernels.cpu import compiler
from torch_utils.kernels.cuda import driver, launcher, nvcc, nvrtc
from torch_utils.kernels.cuda.driver import Card
from torch_utils.kernels.errors import BuildError, KernelError
from torch_utils.ops.bias_act import bias_act
from torch_utils.ops.conv2d_gradfix import conv2d
from torch_utils.ops.filtered_lrelu import filtered_lrelu
from torch_utils.ops.modulate import modulate
from torch_utils.ops.upfirdn2d import setup_filter, upsample2d

Version = tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class Machine:
    """What is installed. A field is `None` if that thing was not found."""

    pytorch: str
    pytorch_cuda: Version | None = None
    rocm: str | None = None
    architectures: tuple[str, ...] = ()  # Those that PyTorch has code for, such as sm_80 and compute_90.
    driver_cuda: Version | None = None  # The newest that the driver supports.
    driver_error: str | None = None
    has_no_card: bool = False  # The error only says that there is none, or that all are hidden.
    cards: tuple[Card, ...] = ()
    nvrtc: Version | None = None
    nvcc: Version | None = None
    cxx: str | None = None


def survey() -> Machine:
    return dataclasses.replace(
        survey_gpus(),
        nvrtc=getattr(_or_none(nvrtc.find), "version", None),
        nvcc=getattr(_or_none(nvcc.find), "version", None),
        cxx=_or_none(compiler.describe),
    )


def survey_gpus() -> Machine:
    """Like `survey`, but without the compilers, which take long to find."""
    cards: list[Card] = []
    driver_cuda, driver_error, has_no_card = _or_none(driver.version), None, False
    if driver_cuda:
        try:
            cards = driver.cards()
        except driver.DriverError as error:
            driver_error, has_no_card = str(error), error.means_no_card
    major, _, minor = (torch.version.cuda or "").partition(".")
    with warnings.catch_warnings(action="ignore"):  # PyTorch's complaints about the driver are ours to explain.
        architectures = tuple(torch.cuda.get_arch_list())
    return Machine(
        pytorch=str(torch.__version__),
        pytorch_cuda=(int(major), int(minor.partition(".")[0])) if major else None,
        rocm=torch.version.hip,
        architectures=architectures,
        driver_cuda=driver_cuda,
        driver_error=driver_error,
        has_no_card=has_no_card,
        cards=tuple(cards),
    )


def _or_none(probe: Callable[[], Any]) -> Any:
    try:
        return probe()
    except (BuildError, driver.DriverError):
        return None


_OPERATORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "bias_act": lambda x, f: bias_act(x, act="lrelu"),
    "upfirdn2d": upsample2d,
    "filtered_lrelu": lambda x, f: filtered_lrelu(x, f, f, up=2, down=2, padding=11),
    "modulate": lambda x, f: modulate(x, x[:, :, 0, 0]),
    "convolve": lambda x, f: conv2d(x, x.new_ones(16, 16, 3, 3)),
}


def operator_paths(device: torch.device) -> dict[str, str]:
    """For each operator, `native` or `portable` and the reason, found by running it."""
    if kernels.mode() == "portable":
        return dict.fromkeys(_OPERATORS, "portable: STYLEGAN_KERNELS asks for it")
    if device.type not in registry.BACKENDS:
        return dict.fromkeys(_OPERATORS, "portable: there are kernels only for CPUs and NVIDIA GPUs")
    paths = {}
    for name, operator in _OPERATORS.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                x = as_features(torch.ones(1, 16, 16, 16, device=device, requires_grad=True), torch.float32)
                operator(x, setup_filter([1] * 12, device))
        except KernelError:
            pass  # STYLEGAN_KERNELS=native raises what `failure` returns.
        except RuntimeError as error:
            paths[name] = f"fails: {first_line(error)}"
            continue
        if reason := kernels.failure(name, device):
            paths[name] = f"portable: {reason}"
        elif name == "convolve" and device.type != "cpu":
            paths[name] = "PyTorch's own"
        else:
            paths[name] = f"native: {_origin_of_kernels(device)}, and passed its self-check"
    return paths


def _origin_of_kernels(device: torch.device) -> str:
    if device.type != "cpu":
        return f"built by {launcher.compiler()}"
    return "prebuilt" if compiler.prebuilt_library("float") else "built by the C++ compiler"
