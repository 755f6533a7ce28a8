"""The C++ kernels in this folder, built for this CPU."""

from torch_utils.kernels.cpu.activation import (
    bias_act,
    bias_act_gradient,
    curved_bias_act,
    modulate,
    modulate_gradient,
    modulate_gradient_from_output,
)
from torch_utils.kernels.cpu.filtering import empty_record, filtered_lrelu, filtered_lrelu_gradient, upfirdn2d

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
