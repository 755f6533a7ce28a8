"""Small convolutions on a CPU. PyTorch takes about 0.1 ms to prepare one, which is longer than computing them takes.

These have no derivatives: `conv2d_gradfix` supplies them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

from torch_utils import kernels
from torch_utils.kernels import registry
from torch_utils.kernels.layout import is_channels_last
from torch_utils.kernels.selfcheck import exact_noise

# The kernels do no blocking for the caches, so larger problems are left to PyTorch. These limits are not tuned.
_MOST_PRODUCTS, _MOST_WEIGHTS = 2**25, 2**15


def suits(images: Tensor, weight: Tensor, pixels: int) -> bool:
    """Whether the kernels should run. `images` is x or y, and y has about this many pixels in all."""
    if images.dtype != weight.dtype or images.dtype not in (torch.float32, torch.float64) or not weight.is_cpu:
        return False
    if not (0 < weight.numel() <= _MOST_WEIGHTS and 0 < pixels * weight.numel() <= _MOST_PRODUCTS):
        return False
    if not is_channels_last(images) or torch.is_autocast_enabled("cpu"):
        return False
    return kernels.use_native("convolve", images.detach(), None, "cuda", _trial)


def _trial(x: Tensor, native: bool) -> Tensor:
    weight, results = exact_noise((19, x.shape[1], 3, 3), x.device, seed=3).to(x.dtype), []
    for stride in (1, 2):
        dy = exact_noise((len(x), 19, *x.shape[2:]), x.device, seed=4)[:, :, ::stride, ::stride].to(x.dtype)
        if native:
            cases = ((weight, dy, 0, x.shape), (x, dy, 1, weight.shape), (x, weight, 2, dy.shape))
            results += [registry.convolve_directly(*case, stride, 1) for case in cases]
        else:
            results += [conv2d_input(x.shape, weight, dy, stride, 1), conv2d_weight(x, weight.shape, dy, stride, 1)]
            results.append(F.conv2d(x, weight, None, stride, 1))
    return torch.cat([result.flatten() for result in results])
