"""Convolution combined with filtered upsampling or downsampling."""

from collections.abc import Sequence

from torch import Tensor

from torch_utils.kernels.resampling import Padding, sides
from torch_utils.ops import conv2d_gradfix
from torch_utils.ops.upfirdn2d import centred_padding, upfirdn2d


def conv2d_resample(
    x: Tensor,
    w: Tensor,
    f: Tensor | None = None,
    up: int = 1,
    down: int = 1,
    padding: Padding = 0,
    groups: int = 1,
    flip_weight: bool = True,
    flip_filter: bool = False,
) -> Tensor:
    """Upsample with `f`, convolve with `w`, and downsample with `f`, padding once at the start.

    `flip_weight=True` correlates, as `F.conv2d` does. The stages commute, so they run in the order that has the
    convolution at the lowest rate.
    """
    pad: Sequence[int] = sides(padding)
    if up > 1:
        pad = centred_padding(f, pad, up=up)
    if down > 1:
        pad = centred_padding(f, pad, down=down)
    rows, columns = w.shape[2:]
    pointwise = rows == columns == 1
    # A transposed convolution reverses its kernel, a plain one does not.
    if not pointwise and flip_weight == (up > 1):
        w = w.flip(2, 3)

    if up > 1:
        if pointwise:
            x = upfirdn2d(conv2d_gradfix.conv2d(x, w, groups=groups), f, up, 1, pad, flip_filter, up**2)
        else:
            w = w.transpose(0, 1) if groups == 1 else w.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
            x = conv2d_gradfix.conv_transpose2d(x, w, stride=up, groups=groups)
            # That padded by the kernel's reach and dropped the zeros after the last pixel.
            pad = [pad[0] - columns + 1, pad[1] - columns + up, pad[2] - rows + 1, pad[3] - rows + up]
            x = upfirdn2d(x, f, 1, 1, pad, flip_filter, up**2)
        return x if down == 1 else upfirdn2d(x, f, 1, down, 0, flip_filter)

    if down > 1:
        x = upfirdn2d(x, f, 1, down if pointwise else 1, pad, flip_filter)
        return conv2d_gradfix.conv2d(x, w, stride=1 if pointwise else down, groups=groups)

    left, right, top, bottom = pad
    if left == right >= 0 and top == bottom >= 0:
        return conv2d_gradfix.conv2d(x, w, padding=(top, left), groups=groups)
    return conv2d_gradfix.conv2d(upfirdn2d(x, None, padding=pad), w, groups=groups)
