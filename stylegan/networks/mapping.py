"""The mapping network, which turns a latent z and a label c into the intermediate latent w."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from stylegan._limits import check_layers
from stylegan.networks import sources
from stylegan.networks.layers import FullyConnectedLayer, normalize_2nd_moment
from torch_utils.misc import assert_shape
from torch_utils.persistence import Persistent


class MappingNetwork(Persistent, nn.Module, source=sources.STYLEGAN2):
    """An MLP that returns `[N, num_ws, w_dim]`, or `[N, w_dim]` if `num_ws` is `None`.

    The buffer `w_avg`, the centre of truncation, is a running mean with decay `w_avg_beta`.
    """

    dense_class: ClassVar[type[FullyConnectedLayer]] = FullyConnectedLayer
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
        check_layers(num_layers, max(z_dim, w_dim, embed_features or 0, layer_features or 0))
        self.z_dim, self.c_dim, self.w_dim = z_dim, c_dim, w_dim
        self.num_ws, self.num_layers, self.w_avg_beta = num_ws, num_layers, w_avg_beta
        self.embed = self.dense_class(c_dim, embed_features or w_dim) if c_dim else None
        width = z_dim + (self.embed.out_features if self.embed else 0)
        for index in range(num_layers):
            out = w_dim if index == num_layers - 1 else layer_features or w_dim
            self.add_module(
                f"fc{index}", self.dense_class(width, out, activation=activation, lr_multiplier=lr_multiplier)
            )
            width = out
        if num_ws is not None and w_avg_beta is not None:
            self.register_buffer("w_avg", torch.zeros(w_dim))

    def forward(
        self,
        z: Tensor | None,
        c: Tensor | None = None,
        truncation_psi: float = 1,
        truncation_cutoff: int | None = None,
        update_emas: bool = False,
        *,
        skip_w_avg_update: bool = False,
    ) -> Tensor:
        """Truncation scales the distance from `w_avg` by `truncation_psi`, in all rows or up to `truncation_cutoff`."""
        dtype = next((parameter.dtype for parameter in self.parameters()), torch.float32)
        parts = [_checked("z", z, self.z_dim).to(dtype)] if self.z_dim else []
        if self.embed is not None:
            parts.append(self.embed(_checked("c", c, self.c_dim).to(dtype)))
        w = torch.cat([normalize_2nd_moment(part) for part in parts], dim=1)
        for index in range(self.num_layers):
            w = getattr(self, f"fc{index}")(w)

        if update_emas and not skip_w_avg_update and self.num_ws is not None and self.w_avg_beta is not None:
            self.w_avg.lerp_(w.detach().mean(0), 1 - self.w_avg_beta)
        if self.num_ws is None:
            return w if truncation_psi == 1 else torch.lerp(self.w_avg, w, truncation_psi)
        ws = w[:, None].repeat(1, self.num_ws, 1)
        if truncation_psi == 1:
            return ws
        truncated = torch.lerp(self.w_avg, ws, truncation_psi)
        if truncation_cutoff is None:
            return truncated
        return torch.cat([truncated[:, :truncation_cutoff], ws[:, truncation_cutoff:]], dim=1)

    def extra_repr(self) -> str:
        return f"z_dim={self.z_dim}, c_dim={self.c_dim}, w_dim={self.w_dim}, num_ws={self.num_ws}"


def _checked(name: str, vectors: Tensor | None, width: int) -> Tensor:
    if vectors is None:
        raise ValueError(f"this network needs {name}, a tensor of shape [N, {width}]")
    assert_shape(vectors, [None, width])
    return vectors
