"""Estimating a generator's memory use per image, and from that the batch size that fits on a GPU."""

import math
from typing import Any

import torch

from stylegan._protocol import Generator
from stylegan._shapes import map_size
from stylegan.devices import _MOST_ELEMENTS, _device_index, free_memory
from stylegan.networks import stylegan2, stylegan3
from stylegan.networks.precision import compute_dtype
from torch_utils import kernels

_MAX_BATCH = 64  # Metrics ask for no more, and at this size kernel launches take little of the time.
_MEMORY_FRACTION = 0.5  # The rest of the free memory is left for a detector, cuDNN's workspace and fragmentation.
# How many tensors of the largest feature map's size exist at once. Portable operators store the upsampled ones too.
_MAPS_AT_ONCE, _PORTABLE_MAPS_AT_ONCE = 4, 24


def images_at_once(G: Generator, device: torch.device) -> int | None:
    """Return the batch size that fits on the GPU, or `None` if the generator's layers are not ours.

    It is a power of two, so that small changes in the free memory do not change it.
    """
    maps = [size for module in G.modules() if (size := _feature_map(module))]
    if not maps:
        return None
    is_native = kernels.mode() != "portable" and not kernels.failure("filtered_lrelu", device)
    per_image = max(nbytes for _, nbytes in maps) * (_MAPS_AT_ONCE if is_native else _PORTABLE_MAPS_AT_ONCE)
    most = min(
        int(_MEMORY_FRACTION * (free_memory(device) + _reusable_bytes(device))) // per_image,
        _MOST_ELEMENTS // max(maps)[0],
    )
    return min(1 << max(most, 1).bit_length() - 1, _MAX_BATCH)


def feature_map_bytes(G: Generator | torch.nn.Module) -> list[int]:
    """Return the size of one image's feature map in each of our synthesis layers or blocks."""
    return [size[1] for module in G.modules() if (size := _feature_map(module))]


def _feature_map(module: Any) -> tuple[int, int] | None:
    """Return the elements and bytes of one image's feature map, if `module` is one of our layers or blocks."""
    if isinstance(module, stylegan3.SynthesisLayer):
        weight, elements = module.weight, module.out_channels * int(max(module.in_size.prod(), module.out_size.prod()))
    elif isinstance(module, stylegan2.SynthesisBlock):
        pixels = math.prod(map_size(module.resolution, module.conv1.init_res))
        weight, elements = module.conv1.weight, module.conv1.out_channels * pixels
    else:
        return None
    return elements, elements * compute_dtype(weight, module.use_fp16).itemsize


def _reusable_bytes(device: torch.device) -> int:
    """Return the bytes that PyTorch has reserved but is not using, apart from the private pools of CUDA graphs."""
    if torch.cuda.get_allocator_backend() != "native":
        return 0
    segments = [segment for segment in torch.cuda.memory_snapshot() if segment["device"] == _device_index(device)]
    ordinary = [segment for segment in segments if not any(segment.get("segment_pool_id", ()))]
    return sum(segment["total_size"] - segment["active_size"] for segment in ordinary)
