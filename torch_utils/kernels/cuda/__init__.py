"""The CUDA kernels in this folder, specialised to types, layouts and filter sizes. The functions match `cpu`'s."""

from torch_utils.kernels.cuda.activation import bias_act, bias_act_gradient, curved_bias_act
from torch_utils.kernels.cuda.filtering import empty_record, filtered_lrelu, filtered_lrelu_gradient, upfirdn2d
from torch_utils.kernels.cuda.modulation import modulate, modulate_gradient, modulate_gradient_from_output

__all__ = [
    "bias_act",
    "bias_act_gradient",
    "curved_bias_act",
    "empty_record",
    "filtered_lrelu",
    "filtered_lrelu_gradient",
    "modulate",
    "modulate_gradient",
    "modulate_gradient_from_output",
    "upfirdn2d",
]
