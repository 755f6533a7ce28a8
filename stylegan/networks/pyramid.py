"""The resolutions and widths of the blocks in StyleGAN2's generator and in the discriminator."""

from dataclasses import dataclass

from stylegan._limits import check_layers
from stylegan.choices import ARCHITECTURES


def check_architecture(architecture: str) -> None:
    if architecture not in ARCHITECTURES:
        raise ValueError(f"architecture must be one of {', '.join(ARCHITECTURES)}, not {architecture!r}")


@dataclass(frozen=True)
class Pyramid:
    top: int
    channel_base: int
    channel_max: int
    num_fp16_res: int

    def __post_init__(self) -> None:
        if self.top < 4 or self.top & (self.top - 1):
            raise ValueError(f"img_resolution must be a power of two from 4 up, not {self.top}")
        if self.width(self.top) < 1:
            raise ValueError(f"channel_base={self.channel_base} leaves no channels at {self.top} px; raise it")
        check_layers(len(self.resolutions), self.width(4))

    @property
    def log2(self) -> int:
        return int(self.top).bit_length() - 1

    @property
    def resolutions(self) -> list[int]:
        """The powers of two from 4 up to `top`."""
        return [1 << level for level in range(2, self.log2 + 1)]

    def width(self, resolution: int) -> int:
        return min(self.channel_base // resolution, self.channel_max)

    def is_half(self, resolution: int) -> bool:
        """The `num_fp16_res` highest resolutions may use half precision, but never 4 px."""
        return resolution > max(self.top >> self.num_fp16_res, 4)
