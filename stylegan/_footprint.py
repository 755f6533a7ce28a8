"""How many images a generator can make at once on a GPU."""

from typing import Any

import torch

from stylegan.devices import _index_of, free_memory
from stylegan.networks.precision import compute_dtype
from torch_utils import kernels

_MOST_IMAGES = 64  # What a metric asks for at once. By then, launches are a small part of the time.
_MOST_ELEMENTS = 2**31 - 1  # In one tensor. Beyond that, cuDNN has only slow algorithms, or none.
_SHARE = 0.5  # Of the free memory. The rest is for a detector, for cuDNN's workspace and for gaps between tensors.
# How many tensors of the largest feature map's size exist at once. Portable operators store the upsampled ones too.
_MAPS_AT_ONCE, _PORTABLE_MAPS_AT_ONCE = 4, 24


def images_at_once(G: Any, device: torch.device) -> int | None:
    """A power of two, so that small changes in free memory change nothing. `None` if the layers are not known."""
    maps = [size for module in G.synthesis.modules() if (size := _feature_map(module))]
    if not maps:
        return None
    is_native = kernels.mode() != "portable" and not kernels.failure("filtered_lrelu", device)
    per_image = max(nbytes for _, nbytes in maps) * (_MAPS_AT_ONCE if is_native else _PORTABLE_MAPS_AT_ONCE)
    most = min(int(_SHARE * (free_memory(device) + _cached(device))) // per_image, _MOST_ELEMENTS // max(maps)[0])
    return min(1 << max(most, 1).bit_length() - 1, _MOST_IMAGES)


def _feature_map(module: Any) -> tuple[int, int] | None:
    """Elements and bytes of one image's features in a layer of StyleGAN3 or a block of StyleGAN2."""
    if hasattr(module, "out_size") and hasattr(module, "out_channels"):
        weight, elements = module.weight, module.out_channels * int(max(module.in_size.prod(), module.out_size.prod()))
    elif hasattr(module, "conv1") and isinstance(getattr(module, "resolution", None), int):
        weight, elements = module.conv1.weight, len(module.conv1.weight) * module.resolution**2
    else:
        return None
    return elements, elements * compute_dtype(weight, getattr(module, "use_fp16", False)).itemsize


def _cached(device: torch.device) -> int:
    """Bytes that PyTorch has reserved and could hand out again. Those of CUDA graphs are not among them."""
    segments = [segment for segment in torch.cuda.memory_snapshot() if segment["device"] == _index_of(device)]
    ordinary = [segment for segment in segments if not any(segment.get("segment_pool_id", ()))]
    return sum(segment["total_size"] - segment["active_size"] for segment in ordinary)
