"""What StyleGAN2, StyleGAN3 and the discriminator have in common.

Weights are stored with unit variance and scaled on every use, so that Adam moves all of them at the same pace. This is
the equalised learning rate (Karras et al. 2018, section 4.1).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torch_utils.ops.bias_act import bias_act
from torch_utils.ops.conv2d_resample import conv2d_resample
from torch_utils.persistence import persistent_class


def keep(module: nn.Module, **attributes: Any) -> None:
    """Store plain attributes. Editing tools read and change them, also those that no `forward` here needs."""
    vars(module).update(attributes)


def in_precision(x: Tensor, half: bool) -> Tensor:
    """Layers that may use float16 do so on CUDA alone."""
    return x.half() if half and x.is_cuda else x.float()


def unit_power(x: Tensor, axes: Sequence[int], eps: float = 0) -> Tensor:
    """`x` divided by its root mean square along `axes`."""
    return x / torch.sqrt(torch.mean(x * x, list(axes), keepdim=True) + eps)


def check_noise_mode(noise_mode: str) -> None:
    if noise_mode not in ("const", "random", "none"):
        raise ValueError(f"noise_mode must be const, random or none, not {noise_mode!r}")


def modulate(weight: Tensor, styles: Tensor) -> Tensor:
    """Each sample's own kernels [N, O, I, k, k], from `weight` [O, I, k, k] and `styles` [N, I] (StyleGAN2, Eq. 1)."""
    return weight * styles[:, None, :, None, None]


def demodulate(kernels: Tensor) -> Tensor:
    """Each output channel gets unit variance, if the inputs have it (StyleGAN2, Eq. 3)."""
    return kernels / torch.sqrt(torch.sum(kernels * kernels, [2, 3, 4], keepdim=True) + 1e-8)


def convolve_each(x: Tensor, kernels: Tensor, **geometry: Any) -> Tensor:
    """Convolve each sample with its own kernels, by treating the batch as groups of channels."""
    y = conv2d_resample(x.flatten(0, 1)[None], kernels.flatten(0, 1).to(x.dtype), groups=len(x), **geometry)
    return y.reshape(*kernels.shape[:2], *y.shape[2:])


@persistent_class
class FullyConnectedLayer(nn.Module):
    """`activation(x @ weight.T + bias)`, learning `lr_multiplier` times as fast as the rest of the network."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        activation: str = "linear",
        lr_multiplier: float = 1,
        bias_init: float | Sequence[float] = 0,
        *,
        weight_init: float = 1,
    ) -> None:
        super().__init__()
        keep(self, in_features=in_features, out_features=out_features)
        self.activation, self.weight_gain, self.bias_gain = activation, lr_multiplier / in_features**0.5, lr_multiplier
        self.weight = nn.Parameter(torch.randn(out_features, in_features) * (weight_init / lr_multiplier))
        self.bias = nn.Parameter(torch.zeros(out_features) + torch.tensor(bias_init)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias * self.bias_gain
        return bias_act(x @ (self.weight * self.weight_gain).T, bias, act=self.activation)


class LatentMapping(nn.Module):
    """From a latent z and a label c to `num_ws` copies of w. The buffer `w_avg` is a running mean of w."""

    w_avg: Tensor

    def __init__(
        self,
        z_dim: int,
        c_dim: int,
        w_dim: int,
        num_ws: int | None,
        num_layers: int = 8,
        embed_features: int | None = None,
        layer_features: int | None = None,
        activation: str = "lrelu",
        lr_multiplier: float = 0.01,
        w_avg_beta: float | None = 0.998,
    ) -> None:
        super().__init__()
        keep(self, z_dim=z_dim, c_dim=c_dim, w_dim=w_dim)
        self.num_ws, self.num_layers, self.w_avg_beta = num_ws, num_layers, w_avg_beta
        embedding = (embed_features or w_dim) if c_dim else 0
        self.embed = FullyConnectedLayer(c_dim, embedding) if c_dim else None
        widths = [z_dim + embedding] + [layer_features or w_dim] * (num_layers - 1) + [w_dim]
        for i in range(num_layers):
            dense = FullyConnectedLayer(widths[i], widths[i + 1], activation=activation, lr_multiplier=lr_multiplier)
            self.add_module(f"fc{i}", dense)
        if num_ws is not None and w_avg_beta is not None:
            self.register_buffer("w_avg", torch.zeros(w_dim))

    def forward(
        self,
        z: Any,
        c: Any = None,
        truncation_psi: float = 1,
        truncation_cutoff: int | None = None,
        update_emas: bool = False,
        *,
        skip_w_avg_update: bool = False,
    ) -> Tensor:
        parts = [z.float()] if self.z_dim else []
        if self.embed is not None:
            parts.append(self.embed(c.float()))
        w = torch.cat([unit_power(part, [1], 1e-8) for part in parts], dim=1)
        for i in range(self.num_layers):
            w = getattr(self, f"fc{i}")(w)
        if self.num_ws is None:  # The discriminator only embeds its label.
            return w

        if update_emas and not skip_w_avg_update and self.w_avg_beta is not None:
            self.w_avg.lerp_(w.detach().mean(0), 1 - self.w_avg_beta)
        rows = [w] * self.num_ws
        if truncation_psi != 1:  # Moving towards the mean trades variety for quality.
            for i in range(self.num_ws)[:truncation_cutoff]:
                rows[i] = self.w_avg + truncation_psi * (w - self.w_avg)
        return torch.stack(rows, dim=1)


class StyleBasedGenerator(nn.Module):
    """`synthesis(mapping(z, c))`: images [N, C, H, W], nominally in [-1, 1].

    They are squares of side `img_resolution`, unless `init_res` = [rows, columns] gives another base than 4x4. Then
    they are `img_resolution / 4` times that base.
    """

    parts: tuple[Any, Any]  # The classes of the synthesis network and of the mapping network.

    def __init__(
        self,
        z_dim: int,
        c_dim: int,
        w_dim: int,
        img_resolution: int,
        img_channels: int,
        mapping_kwargs: Any = (),
        synthesis_kwargs: Any = (),
        **options: Any,
    ) -> None:
        super().__init__()
        keep(self, z_dim=z_dim, c_dim=c_dim, w_dim=w_dim, img_resolution=img_resolution, img_channels=img_channels)
        make_synthesis, make_mapping = self.parts
        self.synthesis = make_synthesis(w_dim, img_resolution, img_channels, **dict(synthesis_kwargs, **options))
        self.mapping = make_mapping(z_dim, c_dim, w_dim, self.synthesis.num_ws, **dict(mapping_kwargs))
        keep(self, num_ws=self.synthesis.num_ws, init_res=self.synthesis.init_res)

    def forward(
        self,
        z: Tensor,
        c: Tensor | None = None,
        truncation_psi: float = 1,
        truncation_cutoff: int | None = None,
        update_emas: bool = False,
        **options: Any,
    ) -> Tensor:
        ws = self.mapping(z, c, truncation_psi, truncation_cutoff, update_emas)
        return self.synthesis(ws, update_emas=update_emas, **options)
