"""The StyleGAN3 generator (Karras et al. 2021, "Alias-Free Generative Adversarial Networks").

Configuration T is the default. R takes `conv_kernel=1`, `use_radial_filters=True` and twice the channels. Frequencies
are in cycles per `img_resolution` pixels. A size is one number, or [width, height].
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stylegan.networks.plain._editions import FUSED_NONLINEARITY
from stylegan.networks.plain.layers import (
    FullyConnectedLayer,
    LatentMapping,
    StyleBasedGenerator,
    check_noise_mode,
    convolve_each,
    demodulate,
    in_precision,
    keep,
    modulate,
    unit_power,
)
from torch_utils.ops.bias_act import bias_act
from torch_utils.ops.upfirdn2d import upfirdn2d
from torch_utils.persistence import persistent_class


def width_and_height(size: Any) -> list[Any]:
    return np.full(2, size).tolist()


def filtered_nonlinearity(
    x: Tensor,
    up_filter: Tensor | None,
    down_filter: Tensor | None,
    bias: Tensor,
    up: int,
    down: int,
    padding: list[int],
    gain: float,
    slope: float,
    clamp: float | None,
) -> Tensor:
    """A leaky ReLU at a higher sampling rate, where the frequencies that it adds can be removed (section 2.1)."""
    fine = upfirdn2d(x + bias[:, None, None], up_filter, up=up, padding=padding, gain=up * up)
    return upfirdn2d(bias_act(fine, act="lrelu", alpha=slope, gain=gain, clamp=clamp), down_filter, down=down)


@persistent_class
class MappingNetwork(LatentMapping):
    """Two layers deep, unless told otherwise."""

    def __init__(
        self,
        z_dim: int,
        c_dim: int,
        w_dim: int,
        num_ws: int,
        num_layers: int = 2,
        lr_multiplier: float = 0.01,
        w_avg_beta: float = 0.998,
    ) -> None:
        super().__init__(z_dim, c_dim, w_dim, num_ws, num_layers, lr_multiplier=lr_multiplier, w_avg_beta=w_avg_beta)


@persistent_class
class SynthesisInput(nn.Module):
    """Plane waves of fixed frequencies, which w rotates and shifts (appendix F).

    To move the image, write to the buffer `transform`. It maps output to input coordinates.
    """

    transform: Tensor
    freqs: Tensor
    phases: Tensor

    def __init__(self, w_dim: int, channels: int, size: Any, sampling_rate: float, bandwidth: float) -> None:
        super().__init__()
        keep(self, w_dim=w_dim, channels=channels)
        self.size, self.sampling_rate, self.bandwidth = width_and_height(size), sampling_rate, bandwidth
        radius, angle = bandwidth * torch.rand(channels, 1).sqrt(), math.tau * torch.rand(channels, 1)
        self.weight = nn.Parameter(torch.randn(channels, channels))
        self.affine = FullyConnectedLayer(w_dim, 4, weight_init=0, bias_init=[1, 0, 0, 0])
        self.register_buffer("transform", torch.eye(3))
        self.register_buffer("freqs", radius * torch.cat([angle.cos(), angle.sin()], dim=1))  # Uniform on a disc.
        self.register_buffer("phases", torch.empty(channels).uniform_(-0.5, 0.5))

    def forward(self, w: Tensor) -> Tensor:
        pose = self.affine(w)
        cos, sin, dx, dy = (pose / torch.hypot(pose[:, :1], pose[:, 1:2])).unbind(1)
        motion = torch.stack([cos, -sin, sin * dy - cos * dx, sin, cos, -sin * dx - cos * dy], dim=1).view(-1, 2, 3)
        waves = self.freqs @ motion @ self.transform.to(w)  # [N, C, 3]: cycles along x and y, and at the centre
        along_x, along_y, centre = waves[:, :, None, None].unbind(-1)

        # A transform may scale frequencies beyond the band. Those fade out before they would alias.
        nyquist = self.sampling_rate / 2
        amplitude = ((nyquist - torch.hypot(along_x, along_y)) / (nyquist - self.bandwidth)).clamp(0, 1)

        xs, ys = ((torch.arange(int(n), device=w.device) - (n - 1) / 2) / self.sampling_rate for n in self.size)
        cycles = along_x * xs + along_y * ys[:, None] + centre + self.phases[:, None, None]  # [N, C, H, W]
        mixing = self.weight / math.sqrt(len(self.freqs))
        return torch.einsum("oc,nchw->nohw", mixing, amplitude * torch.sin(math.tau * cycles))


@persistent_class
class SynthesisLayer(nn.Module):
    """A modulated convolution and a filtered nonlinearity, from one frequency band to the next (Figure 4b)."""

    magnitude_ema: Tensor
    up_filter: Tensor | None
    down_filter: Tensor | None

    def __init__(
        self,
        w_dim: int,
        is_torgb: bool,
        is_critically_sampled: bool,
        use_fp16: bool,
        in_channels: int,
        out_channels: int,
        in_size: Any,
        out_size: Any,
        in_sampling_rate: float,
        out_sampling_rate: float,
        in_cutoff: float,
        out_cutoff: float,
        in_half_width: float,
        out_half_width: float,
        conv_kernel: int = 3,
        filter_size: int = 6,
        lrelu_upsampling: int = 2,
        use_radial_filters: bool = False,
        conv_clamp: float | None = 256,
        magnitude_ema_beta: float = 0.999,
    ) -> None:
        super().__init__()
        kernel = 1 if is_torgb else conv_kernel
        rate = max(in_sampling_rate, out_sampling_rate) * (1 if is_torgb else lrelu_upsampling)
        up, down = int(rate // in_sampling_rate), int(rate // out_sampling_rate)
        up_taps, down_taps = (1 if is_torgb or factor == 1 else filter_size * factor for factor in (up, down))
        radial = use_radial_filters and not is_critically_sampled
        before, after = width_and_height(in_size), width_and_height(out_size)

        keep(self, w_dim=w_dim, in_channels=in_channels, out_channels=out_channels, in_size=before, out_size=after)
        keep(self, in_sampling_rate=in_sampling_rate, out_sampling_rate=out_sampling_rate, tmp_sampling_rate=rate)
        keep(self, in_cutoff=in_cutoff, in_half_width=in_half_width, up_taps=up_taps)
        keep(self, out_cutoff=out_cutoff, out_half_width=out_half_width, down_taps=down_taps, down_radial=radial)
        self.is_torgb, self.is_critically_sampled, self.use_fp16 = is_torgb, is_critically_sampled, use_fp16
        self.conv_kernel, self.conv_clamp, self.magnitude_ema_beta = kernel, conv_clamp, magnitude_ema_beta
        self.up_factor, self.down_factor = up, down

        self.padding: list[int] = []  # Left, right, top and bottom. Samples lie at pixel centres (appendix C.3).
        for axis in range(2):
            lacking = (after[axis] - 1) * down + down_taps + up_taps - 1 - (before[axis] + kernel - 1) * up
            lead = (lacking + up) // 2
            self.padding += [lead, lacking - lead]

        self.affine = FullyConnectedLayer(w_dim, in_channels, bias_init=1)
        self.weight = nn.Parameter(torch.randn(out_channels, in_channels, kernel, kernel))
        self.bias = nn.Parameter(torch.zeros(out_channels))
        lowpass = self.design_lowpass_filter
        self.register_buffer("magnitude_ema", torch.ones(()))
        self.register_buffer("up_filter", lowpass(up_taps, in_cutoff, 2 * in_half_width, rate))
        self.register_buffer("down_filter", lowpass(down_taps, out_cutoff, 2 * out_half_width, rate, radial))

    def forward(
        self, x: Tensor, w: Tensor, noise_mode: str = "random", force_fp32: bool = False, update_emas: bool = False
    ) -> Tensor:
        check_noise_mode(noise_mode)  # There is no noise; the argument lets both generators be called alike.
        if update_emas:
            self.magnitude_ema.lerp_(torch.mean(x.detach().float() ** 2), 1 - self.magnitude_ema_beta)
        if self.is_torgb:
            kernels = modulate(self.weight, self.affine(w)) / math.sqrt(x.shape[1])
        else:
            kernels = demodulate(modulate(unit_power(self.weight, [1, 2, 3]), unit_power(self.affine(w), [0, 1])))
        x = in_precision(x, self.use_fp16 and not force_fp32)
        x = convolve_each(x, kernels / self.magnitude_ema.sqrt(), padding=self.conv_kernel - 1)

        gain, slope = (1, 1) if self.is_torgb else (math.sqrt(2), 0.2)
        filters, factors = (self.up_filter, self.down_filter), (self.up_factor, self.down_factor)
        nonlinearity = FUSED_NONLINEARITY or filtered_nonlinearity
        return nonlinearity(x, *filters, self.bias.to(x.dtype), *factors, self.padding, gain, slope, self.conv_clamp)

    @staticmethod
    def design_lowpass_filter(numtaps: int, cutoff: float, width: float, fs: float, radial: bool = False) -> Any:
        """A Kaiser-windowed sinc [taps] or, if `radial`, jinc [taps, taps] that sums to 1 (appendix C)."""
        from scipy.signal import kaiser_atten, kaiser_beta  # Slow to import, and not needed to open a snapshot.
        from scipy.special import jv

        if numtaps == 1:
            return None
        window = np.kaiser(numtaps, kaiser_beta(kaiser_atten(numtaps, 2 * width / fs)))
        phase = 2 * cutoff / fs * (np.arange(numtaps) - (numtaps - 1) / 2)  # In half-cycles of the cutoff.
        ring = np.pi * np.hypot(phase, phase[:, None])
        taps = np.outer(window, window) * (jv(0, ring) + jv(2, ring)) if radial else window * np.sinc(phase)
        return torch.tensor(taps / taps.sum()).float()


@persistent_class
class SynthesisNetwork(nn.Module):
    """`input`, then the layers in `layer_names`, of which the last makes the image.

    Cutoff and stopband rise geometrically until the cutoff is the image's Nyquist frequency, and stay there for the
    `num_critical` layers that remain (section 3.2). Another `init_res` than 4x4 only changes the canvas.
    """

    def __init__(
        self,
        w_dim: int,
        img_resolution: int,
        img_channels: int,
        channel_base: int = 32768,
        channel_max: int = 512,
        num_layers: int = 14,
        num_critical: int = 2,
        first_cutoff: float = 2,
        first_stopband: float = 2**2.1,
        last_stopband_rel: float = 2**0.3,
        margin_size: Any = 10,
        output_scale: float = 0.25,
        num_fp16_res: int = 4,
        *,
        init_res: Sequence[int] = (4, 4),
        **options: Any,
    ) -> None:
        super().__init__()
        keep(self, w_dim=w_dim, img_resolution=img_resolution, img_channels=img_channels, init_res=tuple(init_res))
        keep(self, num_layers=num_layers, num_critical=num_critical, margin_size=margin_size, num_fp16_res=num_fp16_res)
        self.num_ws, self.output_scale = num_layers + 2, output_scale
        rising, nyquist = num_layers - num_critical, img_resolution / 2

        def band(index: int) -> dict[str, Any]:
            """The feature maps that this layer puts out."""
            progress = min(index / rising, 1)
            cutoff = first_cutoff * (nyquist / first_cutoff) ** progress
            stopband = first_stopband * (nyquist * last_stopband_rel / first_stopband) ** progress
            rate = 2 ** math.ceil(math.log2(min(2 * stopband, img_resolution)))
            side, margin = (rate, margin_size) if index < num_layers - 1 else (img_resolution, 0)
            return {
                "channels": round(min(channel_base / 2 / cutoff, channel_max)) if index < num_layers else img_channels,
                "size": (side * np.flip(init_res) // 4 + 2 * np.array(margin)).astype(int).tolist(),
                "sampling_rate": rate,
                "cutoff": cutoff,
                "half_width": max(stopband, rate / 2) - cutoff,
            }

        first = band(0)
        self.input = SynthesisInput(w_dim, first["channels"], first["size"], first["sampling_rate"], first["cutoff"])
        self.layer_names: list[str] = []
        for index in range(num_layers + 1):
            source, target = band(max(index - 1, 0)), band(index)
            options.update({f"in_{key}": source[key] for key in source})
            options.update({f"out_{key}": target[key] for key in target})
            half = target["sampling_rate"] << num_fp16_res > img_resolution
            layer = SynthesisLayer(w_dim, index == num_layers, index >= rising, half, **options)
            self.layer_names.append(f"L{index}_{target['size'][0]}_{target['channels']}")
            self.add_module(self.layer_names[-1], layer)

    def forward(self, ws: Tensor, **options: Any) -> Tensor:
        features = self.input(ws[:, 0].float())
        for row, name in enumerate(self.layer_names, start=1):
            features = getattr(self, name)(features, ws[:, row].float(), **options)
        return self.output_scale * features.float().contiguous()


@persistent_class
class Generator(StyleBasedGenerator):
    """StyleGAN3."""

    parts = SynthesisNetwork, MappingNetwork
