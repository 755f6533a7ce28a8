"""The C++ kernels in this folder, built for this CPU."""

from torch_utils.kernels.cpu.activation import bias_act, bias_act_gradient, curved_bias_act, modulate, modulate_gradient
from torch_utils.kernels.cpu.filtering import empty_record, filtered_lrelu, upfirdn2d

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
