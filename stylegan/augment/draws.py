"""The random parameters of one augmented batch."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Draws:
    """Each method draws a value per image, or `per_image` of them.

    With a `percentile`, every draw is replaced by a fixed function of it and every gate is open.
    """

    images: Tensor
    p: Tensor
    percentile: float | None = None

    def unit(self, *per_image: int) -> Tensor:
        """Uniform on [0, 1)."""
        values = self._sample(torch.rand, per_image)
        return values if self.percentile is None else values.fill_(self.percentile)

    def signed(self, *per_image: int) -> Tensor:
        """Uniform on [-1, 1)."""
        return 2 * self.unit(*per_image) - 1

    def choice(self, count: int) -> Tensor:
        """A whole number below `count`."""
        return (count * self.unit()).floor()

    def normal(self, *per_image: int) -> Tensor:
        values = self._sample(torch.randn, per_image)
        return values if self.percentile is None else values.fill_(2 * self.percentile - 1).erfinv_()

    def magnitude(self) -> Tensor:
        """The absolute value of a normal draw."""
        values = self._sample(torch.randn, ())
        return values.abs() if self.percentile is None else values.fill_(self.percentile).erfinv_()

    def chance(self, probability: Tensor) -> Tensor:
        """1 with this probability, else 0."""
        values = self._sample(torch.rand, ())
        return (values < probability).to(values.dtype) if self.percentile is None else values.fill_(1)

    def gate(self, amount: Tensor, multiplier: float) -> Tensor:
        """`amount` with probability `multiplier * p`, else 0, which stands for no change in every transform."""
        return amount * self.chance(multiplier * self.p).reshape(-1, *[1] * (amount.ndim - 1))

    def _sample(self, distribution: Callable[..., Tensor], per_image: tuple[int, ...]) -> Tensor:
        dtype = torch.promote_types(self.images.dtype, torch.float32)
        return distribution(self.images.shape[0], *per_image, dtype=dtype, device=self.images.device)
