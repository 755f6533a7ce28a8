"""What the StyleGAN2 and StyleGAN3 generators have in common."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from stylegan._shapes import SQUARE_BASE, ImageShape, image_shape
from stylegan.choices import NOISE_MODES
from stylegan.networks.mapping import MappingNetwork
from torch_utils.persistence import Persistent


def check_noise_mode(noise_mode: str) -> None:
    if noise_mode not in NOISE_MODES:
        raise ValueError(f"noise_mode must be one of {', '.join(NOISE_MODES)}, not {noise_mode!r}")


class Generator(Persistent, nn.Module):
    """`synthesis(mapping(z, c))`: images `[N, *image_shape]`, nominally in [-1, 1] and not clipped.

    They are squares of side `img_resolution`, unless `init_res` = [rows, columns] gives another base than 4x4. Then
    they are `img_resolution / 4` times that base.

    Options of the synthesis network are loose keywords or, as in the older edition, a dict named `synthesis_kwargs`.
    """

    synthesis_class: ClassVar[Callable[..., Any]]
    mapping_class: ClassVar[Callable[..., MappingNetwork]]
    init_res: Sequence[int] = SQUARE_BASE

    def __init__(
        self,
        z_dim: int,
        c_dim: int,
        w_dim: int,
        img_resolution: int,
        img_channels: int,
        mapping_kwargs: Mapping[str, Any] = {},
        synthesis_kwargs: Mapping[str, Any] = {},
        **options: Any,
    ) -> None:
        super().__init__()
        self.z_dim, self.c_dim, self.w_dim = z_dim, c_dim, w_dim
        self.img_resolution, self.img_channels = img_resolution, img_channels
        image = {"img_resolution": img_resolution, "img_channels": img_channels}
        self.synthesis = type(self).synthesis_class(w_dim=w_dim, **image, **{**synthesis_kwargs, **options})
        self.init_res = getattr(self.synthesis, "init_res", SQUARE_BASE)
        self.num_ws: int = self.synthesis.num_ws
        sizes = {"z_dim": z_dim, "c_dim": c_dim, "w_dim": w_dim, "num_ws": self.num_ws}
        self.mapping = type(self).mapping_class(**sizes, **mapping_kwargs)

    @property
    def image_shape(self) -> ImageShape:
        """Channels, height and width."""
        return image_shape(self)

    def forward(
        self,
        z: Tensor,
        c: Tensor | None = None,
        truncation_psi: float = 1,
        truncation_cutoff: int | None = None,
        update_emas: bool = False,
        **synthesis_kwargs: Any,
    ) -> Tensor:
        ws = self.mapping(z, c, truncation_psi, truncation_cutoff, update_emas=update_emas)
        return self.synthesis(ws, update_emas=update_emas, **synthesis_kwargs)
