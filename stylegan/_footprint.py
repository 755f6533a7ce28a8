"""How much memory a generator needs for an image, and how many it can make at once on a GPU."""

import math
from typing import Any

import torch

from stylegan._protocol import Generator
from stylegan._shapes import map_size
from stylegan.devices import _MOST_ELEMENTS, _index_of, free_memory
from stylegan.networks import stylegan2, stylegan3
from stylegan.networks.precision import compute_dtype
from torch_utils import kernels

_MOST_IMAGES = 64  # What a metric asks for at once. By then, launches are a small part of the time.
_SHARE = 0.5  # Of the free memory. The rest is for a detector, for cuDNN's workspace and for gaps between tensors.
# How many tensors of the largest feature map's size exist at once. Portable operators store the upsampled ones too.
_MAPS_AT_ONCE, _PORTABLE_MAPS_AT_ONCE = 4, 24


def images_at_once(G: Generator, device: torch.device) -> int | None:
    """A power of two, so that small changes in free memory change nothing. `None` if the layers are not ours."""
    maps = [size for module in G.modules() if (size := _feature_map(module))]
    if not maps:
        return None
    is_native = kernels.mode() != "portable" and not kernels.failure("filtered_lrelu", device)
    per_image = max(nbytes for _, nbytes in maps) * (_MAPS_AT_ONCE if is_native else _PORTABLE_MAPS_AT_ONCE)
    most = min(int(_SHARE * (free_memory(device) + _cached(device))) // per_image, _MOST_ELEMENTS // max(maps)[0])
    return min(1 << max(most, 1).bit_length() - 1, _MOST_IMAGES)


def feature_map_bytes(G: Generator | torch.nn.Module) -> list[int]:
    """For one image, in each layer or block that is ours."""
    return [size[1] for module in G.modules() if (size := _feature_map(module))]


def _feature_map(module: Any) -> tuple[int, int] | None:
    """Elements and bytes of one image's features in a layer of StyleGAN3 or a block of StyleGAN2."""
    if isinstance(module, stylegan3.SynthesisLayer):
        weight, elements = module.weight, module.out_channels * int(max(module.in_size.prod(), module.out_size.prod()))
    elif isinstance(module, stylegan2.SynthesisBlock):
        pixels = math.prod(map_size(module.resolution, module.conv1.init_res))
        weight, elements = module.conv1.weight, module.conv1.out_channels * pixels
    else:
        return None
    return elements, elements * compute_dtype(weight, module.use_fp16).itemsize


def _cached(device: torch.device) -> int:
    """Bytes that PyTorch has reserved and could hand out again. Those of CUDA graphs are not among them."""
    if torch.cuda.get_allocator_backend() != "native":
        return 0
    segments = [segment for segment in torch.cuda.memory_snapshot() if segment["device"] == _index_of(device)]
    ordinary = [segment for segment in segments if not any(segment.get("segment_pool_id", ()))]
    return sum(segment["total_size"] - segment["active_size"] for segment in ordinary)
