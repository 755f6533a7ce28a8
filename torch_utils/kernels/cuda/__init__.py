"""The CUDA kernels in this folder, specialised to types, layouts and filter sizes. The functions match `cpu`'s."""

from torch_utils.kernels.cuda.activation import bias_act, bias_act_gradient, curved_bias_act
from torch_utils.kernels.cuda.filtering import empty_record, filtered_lrelu, upfirdn2d
from torch_utils.kernels.cuda.modulation import modulate, modulate_gradient

__all__ = [
    "bias_act",
    "bias_act_gradient",
    "curved_bias_act",
    "empty_record",
    "filtered_lrelu",
    "modulate",
    "modulate_gradient",
    "upfirdn2d",
]
