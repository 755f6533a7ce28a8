"""Which number format and memory layout the layers compute in. Parameters keep their own type throughout."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from dnnlib.errors import UserError
from stylegan.choices import PRECISIONS

_HALF_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
_setting = "auto"


@contextlib.contextmanager
def use_precision(name: str, allow_tf32: bool = False) -> Iterator[None]:
    """Run networks in this precision inside the block.

    `fp16` and `bf16` apply to the layers that a network flags with `use_fp16`. `auto` is `fp16` on CUDA and `fp32`
    elsewhere. `tf32` is `fp32` on tensor cores; `allow_tf32` grants them to the float32 layers of any setting.
    """
    global _setting
    if name not in PRECISIONS:
        raise UserError(f"Unknown precision {name!r}. Choose from {', '.join(PRECISIONS)}.")
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = _setting, matmul.allow_tf32, cudnn.allow_tf32
    _setting = name
    matmul.allow_tf32 = cudnn.allow_tf32 = allow_tf32 or name == "tf32"
    try:
        yield
    finally:
        _setting, matmul.allow_tf32, cudnn.allow_tf32 = before


def compute_dtype(weight: Tensor, half: bool) -> torch.dtype:
    """The type of the activations in a layer that owns `weight` and may, or may not, use `half` precision."""
    name = "fp16" if _setting == "auto" and weight.is_cuda else _setting
    return _HALF_TYPES.get(name, weight.dtype) if half else weight.dtype


def as_features(x: Tensor, dtype: torch.dtype, channels_last: bool = False) -> Tensor:
    """`x` in this type and in the layout that convolves fastest, which on a CPU is always channels-last."""
    return x.to(dtype, memory_format=torch.channels_last if channels_last or x.is_cpu else torch.contiguous_format)
