"""The StyleGAN3 generator (Karras et al. 2021, "Alias-Free Generative Adversarial Networks").

Configuration T is the default. R takes `conv_kernel=1`, `use_radial_filters=True` and twice the channels.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan._shapes import SQUARE_BASE, checked_base, map_size
from stylegan.networks import _chains, bands, generator, layers, mapping, sources
from stylegan.networks.generator import check_noise_mode
from stylegan.networks.layers import gaussian
from stylegan.networks.modulation import Geometry, channel_energy, demodulation, modulated
from stylegan.networks.precision import as_features, compute_dtype
from torch_utils.kernels.cpu import memory
from torch_utils.misc import assert_shape
from torch_utils.ops.filtered_lrelu import filtered_lrelu
from torch_utils.persistence import Persistent

Size = int | Sequence[int]
"""One number, or `[width, height]`."""


def modulated_conv2d(
    x: Tensor,
    w: Tensor,
    s: Tensor,
    demodulate: bool = True,
    padding: int | Sequence[int] = 0,
    input_gain: Tensor | None = None,
) -> Tensor:
    """Correlate with `w` [O, I, k, k], scaled by the styles `s` [N, I] and by `input_gain` ([], [I] or [N, I]).

    Demodulation does not undo `input_gain`.
    """
    assert_shape(s, [x.shape[0], w.shape[1]])
    gains = None
    if demodulate:
        # Both factors are brought to unit mean square first (appendix D). The weight's share of that goes in the gains.
        energy = channel_energy(w)
        mean_square = energy.mean(1) / (w.shape[2] * w.shape[3])
        s = s * torch.rsqrt(torch.mean(s * s))
        gains = demodulation(energy / mean_square[:, None], s) * mean_square.rsqrt()
    geometry = Geometry(padding=padding if isinstance(padding, int) else np.flip(padding).tolist())
    return modulated(x, w, s if input_gain is None else s * input_gain, gains, geometry)


class FullyConnectedLayer(layers.FullyConnectedLayer, source=sources.STYLEGAN3):
    """StyleGAN2's layer with another order of arguments. `bias_init` is the bias as it acts, not as it is stored."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        activation: str = "linear",
        bias: bool = True,
        lr_multiplier: float = 1,
        weight_init: float = 1,
        bias_init: float | Sequence[float] = 0,
    ) -> None:
        stored = np.divide(bias_init, lr_multiplier).tolist()
        super().__init__(in_features, out_features, bias, activation, lr_multiplier, stored, weight_init=weight_init)


class MappingNetwork(mapping.MappingNetwork, source=sources.STYLEGAN3):
    """StyleGAN2's mapping network, two layers deep."""

    dense_class = FullyConnectedLayer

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


class SynthesisInput(Persistent, nn.Module, source=sources.STYLEGAN3):
    """Plane waves of fixed frequencies, which w rotates and shifts (appendix F).

    To move the image, write to the buffer `transform`, or pass a matrix in its place. It maps output to input
    coordinates, in units of `img_resolution` pixels, so it is the inverse of the motion that one sees.
    """

    transform: Tensor
    freqs: Tensor
    phases: Tensor

    def __init__(self, w_dim: int, channels: int, size: Size, sampling_rate: float, bandwidth: float) -> None:
        super().__init__()
        self.w_dim, self.channels, self.size = w_dim, channels, _width_and_height(size)
        self.sampling_rate, self.bandwidth = sampling_rate, bandwidth
        freqs, phases = gaussian(channels, 2), torch.empty(channels)
        if not freqs.is_meta:
            # For a normal g in the plane, exp(-|g|^2 / 2) is uniform, so its root is the radius of a point on a disc.
            length = torch.linalg.vector_norm(freqs, dim=1, keepdim=True)
            freqs *= bandwidth * torch.exp(-length * length / 4) / length
            phases.uniform_().sub_(0.5)
        self.weight = nn.Parameter(gaussian(channels, channels))
        self.affine = FullyConnectedLayer(w_dim, 4, weight_init=0, bias_init=[1, 0, 0, 0])
        self.register_buffer("transform", torch.tensor(np.eye(3), dtype=freqs.dtype))
        self.register_buffer("freqs", freqs)
        self.register_buffer("phases", phases)

    def forward(self, w: Tensor, transform: Tensor | None = None) -> Tensor:
        transform = self.transform if transform is None else transform
        pose = self.affine(w)
        cos, sin, dx, dy = (pose / torch.linalg.vector_norm(pose[:, :2], dim=1, keepdim=True)).unbind(1)
        entries = [cos, -sin, sin * dy - cos * dx, sin, cos, -sin * dx - cos * dy]
        motion = torch.stack(entries, dim=1).unflatten(1, (2, 3))
        waves = self.freqs @ (motion @ transform.to(w))  # [N, C, 3]: cycles along x and y, and at the centre

        # A transform may scale frequencies beyond the band. Those fade out before they would alias.
        excess = torch.linalg.vector_norm(waves[:, :, :2], dim=2) - self.bandwidth
        amplitude = (1 - excess / (self.sampling_rate / 2 - self.bandwidth)).clamp(0, 1)

        xs, ys = (
            (torch.arange(length, dtype=w.dtype, device=w.device) - (length - 1) / 2) / self.sampling_rate
            for length in map(int, self.size)
        )
        along_x, along_y, centre = waves[:, None, None].unbind(-1)
        cycles = xs[:, None] * along_x + (ys[:, None, None] * along_y + centre + self.phases)  # [N, H, W, C]
        features = torch.sin(cycles * math.tau) * (amplitude / math.sqrt(self.channels))[:, None, None]
        return (features @ self.weight.T).permute(0, 3, 1, 2)

    def extra_repr(self) -> str:
        return f"{self.channels} waves, size={self.size}, bandwidth={self.bandwidth:g}"


class SynthesisLayer(Persistent, nn.Module, source=sources.STYLEGAN3):
    """A modulated convolution and a filtered nonlinearity, from one frequency band to the next (Figure 4b)."""

    magnitude_ema: Tensor
    up_filter: Tensor | None
    down_filter: Tensor | None
    design_lowpass_filter = staticmethod(bands.design_lowpass_filter)

    def __init__(
        self,
        w_dim: int,
        is_torgb: bool,
        is_critically_sampled: bool,
        use_fp16: bool,
        in_channels: int,
        out_channels: int,
        in_size: Size,
        out_size: Size,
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
        self.w_dim, self.use_fp16, self.conv_clamp = w_dim, use_fp16, conv_clamp
        self.is_torgb, self.is_critically_sampled = is_torgb, is_critically_sampled
        self.in_channels, self.out_channels = in_channels, out_channels
        self.in_size, self.out_size = _width_and_height(in_size), _width_and_height(out_size)
        self.in_sampling_rate, self.out_sampling_rate = in_sampling_rate, out_sampling_rate
        self.in_cutoff, self.out_cutoff = in_cutoff, out_cutoff
        self.in_half_width, self.out_half_width = in_half_width, out_half_width
        self.conv_kernel = kernel = 1 if is_torgb else conv_kernel
        self.magnitude_ema_beta = magnitude_ema_beta

        self.tmp_sampling_rate = rate = max(in_sampling_rate, out_sampling_rate) * (1 if is_torgb else lrelu_upsampling)
        if rate % in_sampling_rate or rate % out_sampling_rate:
            raise ValueError(f"sampling rates {in_sampling_rate} and {out_sampling_rate} must both divide {rate}")
        self.up_factor, self.down_factor = up, down = int(rate // in_sampling_rate), int(rate // out_sampling_rate)
        self.up_taps, self.down_taps = (1 if is_torgb or factor == 1 else filter_size * factor for factor in (up, down))
        self.down_radial = use_radial_filters and not is_critically_sampled
        self.padding: list[int] = []
        for before, after in zip(self.in_size.tolist(), self.out_size.tolist(), strict=True):
            needed = (after - 1) * down + self.down_taps + self.up_taps - 1
            lacking = needed - (before + kernel - 1) * up
            # Samples lie at pixel centres (appendix C.3), and zeros are inserted after them.
            lead = (lacking + up) // 2
            self.padding += [lead, lacking - lead]

        self.affine = FullyConnectedLayer(w_dim, in_channels, bias_init=1)
        self.weight = nn.Parameter(gaussian(out_channels, in_channels, kernel, kernel))
        self.bias = nn.Parameter(torch.zeros(out_channels))
        self.register_buffer("magnitude_ema", torch.ones(()))
        lowpass = functools.partial(self.design_lowpass_filter, fs=rate)
        self.register_buffer("up_filter", lowpass(self.up_taps, in_cutoff, 2 * in_half_width))
        self.register_buffer(
            "down_filter", lowpass(self.down_taps, out_cutoff, 2 * out_half_width, radial=self.down_radial)
        )

    def forward(
        self, x: Tensor, w: Tensor, noise_mode: str = "random", force_fp32: bool = False, update_emas: bool = False
    ) -> Tensor:
        return self._activate(self._convolve(x, w, noise_mode, force_fp32, update_emas))

    def _convolve(
        self, x: Tensor, w: Tensor, noise_mode: str = "random", force_fp32: bool = False, update_emas: bool = False
    ) -> Tensor:
        check_noise_mode(noise_mode)  # There is no noise; the argument lets both generators be called alike.
        if update_emas:
            self._track_magnitude(x.detach())
        styles = self.affine(w)
        if self.is_torgb:
            styles = styles / math.sqrt(self.in_channels)
        x = as_features(x, compute_dtype(self.weight, self.use_fp16 and not force_fp32))
        return modulated_conv2d(
            x, self.weight, styles, not self.is_torgb, self.conv_kernel - 1, self.magnitude_ema.rsqrt()
        )

    def _activate(self, x: Tensor) -> Tensor:
        gain, slope = (1, 1) if self.is_torgb else (math.sqrt(2), 0.2)
        filters, factors = (self.up_filter, self.down_filter), (self.up_factor, self.down_factor)
        return filtered_lrelu(x, *filters, self.bias, *factors, self.padding, gain, slope, self.conv_clamp)

    def _modulation(self, w: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The weight, the styles [N, I] and the gains [N, O], which lack the input's gain."""
        styles = self.affine(w)
        if self.is_torgb:
            return self.weight, styles, styles.new_full((len(w), self.out_channels), 1 / math.sqrt(self.in_channels))
        # Demodulation undoes the normalising in `modulated_conv2d`. In float32, all that remains of it is that the
        # guard against zero scales with the weights and the styles.
        power = styles * styles
        guarded = power.add(power.mean(), alpha=1e-8 / math.prod(self.weight.shape[1:]))
        return self.weight, styles, F.linear(guarded, channel_energy(self.weight)).rsqrt()

    def _track_magnitude(self, x: Tensor) -> None:
        # Norms along the axis that is dense in memory take one pass, and no temporary of the image's size.
        norms = torch.linalg.vector_norm(x, dim=1 if x.stride(1) == 1 else 3, dtype=self.weight.dtype)
        self._track_power(norms.square().sum() / x.numel())

    def _track_power(self, power: Tensor) -> None:
        power = torch.where(power < torch.inf, power, self.magnitude_ema)  # A non-finite batch is left out.
        self.magnitude_ema.lerp_(power, 1 - self.magnitude_ema_beta)

    def extra_repr(self) -> str:
        return f"{self.in_channels} -> {self.out_channels}, size={self.out_size}, cutoff={self.out_cutoff:g}"


_LAYER_FORWARD = SynthesisLayer.forward  # Users may replace it, in a layer or in the class.


class SynthesisNetwork(Persistent, nn.Module, source=sources.STYLEGAN3):
    """`input`, then the layers in `layer_names`, of which the last makes the image. `bands.plan_bands` sizes them.

    Another `init_res` than 4x4 only changes the canvas: rates, filters and weights stay. `margin_size` may be [x, y].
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
        margin_size: Size = 10,
        output_scale: float = 0.25,
        num_fp16_res: int = 4,
        *,
        init_res: Sequence[int] = SQUARE_BASE,
        **layer_kwargs: Any,
    ) -> None:
        super().__init__()
        self.init_res = checked_base(init_res)
        self.w_dim, self.img_resolution, self.img_channels = w_dim, img_resolution, img_channels
        self.num_layers, self.num_critical, self.num_ws = num_layers, num_critical, num_layers + 2
        self.margin_size, self.output_scale, self.num_fp16_res = margin_size, output_scale, num_fp16_res
        plan = bands.plan_bands(
            img_resolution,
            num_layers=num_layers,
            num_critical=num_critical,
            first_cutoff=first_cutoff,
            first_stopband=first_stopband,
            last_stopband_rel=last_stopband_rel,
            margin_size=0,
            channel_base=channel_base,
            channel_max=channel_max,
        )
        plan[-1] = plan[-1]._replace(channels=img_channels)
        # The last two layers have the size of the image, with no margin.
        sizes = [_canvas(band.size, init_res, margin_size if i < num_layers - 1 else 0) for i, band in enumerate(plan)]
        first = plan[0]
        self.input = SynthesisInput(w_dim, first.channels, sizes[0], first.sampling_rate, first.cutoff)
        self.layer_names: list[str] = []
        for index, (before, band) in enumerate(zip([first, *plan], plan, strict=False)):
            role = index == num_layers, index >= num_layers - num_critical
            half = band.sampling_rate << num_fp16_res > img_resolution
            options = {**before.as_keywords("in_"), **band.as_keywords("out_"), **layer_kwargs}
            options |= {"in_size": sizes[max(index - 1, 0)], "out_size": sizes[index]}
            self.layer_names.append(f"L{index}_{_width_and_height(sizes[index])[0]}_{band.channels}")
            self.add_module(self.layer_names[-1], SynthesisLayer(w_dim, *role, half, **options))

    def forward(self, ws: Tensor, *, transform: Tensor | None = None, **layer_kwargs: Any) -> Tensor:
        """`transform` takes the place of `input.transform` in this call."""
        assert_shape(ws, [None, self.num_ws, self.w_dim])
        dtype = self.input.weight.dtype
        pose, *styles = ws.to(dtype).unbind(1)
        x = self.input(pose) if transform is None else self.input(pose, transform)
        stack = [getattr(self, name) for name in self.layer_names]
        if _chains.can_chain(stack, _LAYER_FORWARD, x, pose) and stack[-1].is_torgb:
            with memory.reusing():
                x = self._run_chained(stack, x, styles, **layer_kwargs)
        elif _chains.are_unobserved(stack, _LAYER_FORWARD):
            with memory.reusing():
                for layer, w in zip(stack, styles, strict=True):
                    x = layer._convolve(x, w, **layer_kwargs)  # This frees the layer's input before its output exists.
                    x = layer._activate(x)
        else:
            for layer, w in zip(stack, styles, strict=True):
                x = layer(x, w, **layer_kwargs)
        return (x * self.output_scale).to(dtype).contiguous()

    @staticmethod
    def _run_chained(
        stack: list[SynthesisLayer],
        x: Tensor,
        ws: list[Tensor],
        noise_mode: str = "random",
        force_fp32: bool = False,
        update_emas: bool = False,
    ) -> Tensor:
        check_noise_mode(noise_mode)
        return _chains.run_alias_free(stack, x, ws, force_fp32, update_emas)


class Generator(generator.Generator, source=sources.STYLEGAN3):
    """StyleGAN3."""

    synthesis_class = SynthesisNetwork
    mapping_class = MappingNetwork


def _canvas(resolution: int, init_res: Sequence[int], margin: Size) -> Size:
    """The size of a layer's feature maps. That of a square is one number, as the reference stores it."""
    width, height = (np.flip(map_size(resolution, init_res)) + 2 * _width_and_height(margin)).astype(int).tolist()
    return width if width == height else [width, height]


def _width_and_height(size: Size) -> np.ndarray:
    return np.full(2, size)
