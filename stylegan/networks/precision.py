"""Which number format and memory layout the layers compute in. Parameters keep their own type throughout."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dnnlib.errors import UserError
from dnnlib.notices import notify_once
from stylegan.choices import PRECISIONS
from torch_utils import _optimisations, kernels

FULL_PRECISION: dict[str, Any] = {"num_fp16_res": 0, "conv_clamp": None}
MIXED_PRECISION: dict[str, Any] = {"num_fp16_res": 4, "conv_clamp": 256}
"""Keywords for a network in which no layer may use half precision, and for the usual one in which some may."""

_HALF_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
_setting = "auto"
_allows_tf32 = False


@contextlib.contextmanager
def use_precision(name: str, allow_tf32: bool = False) -> Iterator[None]:
    """Run networks in this precision inside the block.

    Args:
        name: `fp16` and `bf16` apply to the layers that a network flags with `use_fp16`. `tf32` is `fp32` on tensor
            cores. `auto` is `fp16` on CUDA and `fp32` elsewhere.
        allow_tf32: Let the float32 layers of any setting use tensor cores.
    """
    global _setting, _allows_tf32
    if name not in PRECISIONS:
        raise UserError(f"Unknown precision {name!r}. Choose from {', '.join(PRECISIONS)}.")
    before = _setting, _allows_tf32
    _setting, _allows_tf32 = name, allow_tf32 or name == "tf32"
    try:
        with _tensor_cores(_allows_tf32):
            yield
    finally:
        _setting, _allows_tf32 = before


@contextlib.contextmanager
def _tensor_cores(allowed: bool) -> Iterator[None]:
    """PyTorch has had two sets of switches since 2.9, and refuses a mixture. This keeps to the set that is in use."""
    cudnn: Any = torch.backends.cudnn
    with contextlib.ExitStack() as undo:
        try:
            older = torch.get_float32_matmul_precision(), cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
        except RuntimeError:
            for switch in (torch.backends.cuda.matmul, cudnn.conv):
                undo.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
                switch.fp32_precision = "tf32" if allowed else "ieee"
        else:
            undo.callback(torch.set_float32_matmul_precision, older[0])
            undo.callback(setattr, cudnn, "allow_tf32", older[1])
            torch.set_float32_matmul_precision("high" if allowed else "highest")
            cudnn.allow_tf32 = allowed
        yield


def compute_dtype(weight: Tensor, half: bool) -> torch.dtype:
    """The type of the activations in a layer that owns `weight` and may, or may not, use `half` precision."""
    name = "fp16" if _setting == "auto" and weight.is_cuda else _setting
    if half and name == "bf16" and weight.is_cuda and _generation(weight) in range(1, 8):
        notify_once(
            f"Warning: {torch.cuda.get_device_name(weight.device)} has no instructions for bfloat16, so "
            "--precision=bf16 will be slow, or fail. --precision=auto uses float16 instead."
        )
    return _HALF_TYPES.get(name, weight.dtype) if half else weight.dtype


def as_features(x: Tensor, dtype: torch.dtype, channels_last: bool = False) -> Tensor:
    """`x` in this type and in the layout that convolves fastest: channels-last on a CPU and on tensor cores."""
    if kernels._is_transformed():  # `vmap` has no layouts.
        return x.to(dtype)
    wanted = channels_last or x.is_cpu or (_optimisations.channels_last and _runs_on_tensor_cores(x, dtype))
    return x.to(dtype, memory_format=torch.channels_last if wanted else torch.contiguous_format)


def _runs_on_tensor_cores(x: Tensor, dtype: torch.dtype) -> bool:
    if dtype == torch.float16:
        return _generation(x) >= 7
    return (dtype == torch.bfloat16 or (dtype == torch.float32 and _allows_tf32)) and _generation(x) >= 8


def _generation(x: Tensor) -> int:
    """8 for an NVIDIA GPU from sm_80 to sm_89, and 0 for other devices. The meta device takes a recent GPU's path."""
    return torch.cuda.get_device_properties(x.device).major if x.is_cuda and not torch.version.hip else 8 * x.is_meta
