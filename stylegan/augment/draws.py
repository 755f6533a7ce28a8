"""The random parameters of one augmented batch."""

from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(frozen=True)
class Draws:
    """Samples the augmentation parameters of a batch. Each method returns one value per image, or `per_image` values.

    With a `percentile`, as in tests, every sample is a fixed function of it and every transform is applied.
    """

    images: Tensor
    p: Tensor
    percentile: float | None = None
    _probabilities: dict[float, Tensor] = field(default_factory=dict, init=False, repr=False, compare=False)

    def unit(self, *per_image: int) -> Tensor:
        """Uniform on [0, 1)."""
        return self._uniform(0, 1, per_image)

    def signed(self, *per_image: int, bound: float = 1) -> Tensor:
        """Uniform on [-bound, bound)."""
        return self._uniform(-bound, bound, per_image)

    def choice(self, count: int) -> Tensor:
        """A whole number below `count`."""
        return self._uniform(0, count, ()).floor_()

    def normal(self, *per_image: int, std: float = 1) -> Tensor:
        values = self._empty(per_image).normal_(0, abs(std))
        return values if self.percentile is None else values.fill_(2 * self.percentile - 1).erfinv_().mul_(std)

    def magnitude(self) -> Tensor:
        """The absolute value of a normal draw."""
        values = self._empty(()).normal_()
        return values.abs() if self.percentile is None else values.fill_(self.percentile).erfinv_()

    def chance(self, probability: Tensor) -> Tensor:
        """1 with this probability, else 0."""
        values = self._empty(()).uniform_()
        return values.lt_(probability) if self.percentile is None else values.fill_(1)

    def gate(self, amount: Tensor, multiplier: float) -> Tensor:
        """Keep `amount` with probability `multiplier * p`, and otherwise return 0, which every transform ignores."""
        if multiplier not in self._probabilities:
            self._probabilities[multiplier] = multiplier * self.p
        is_open = self.chance(self._probabilities[multiplier])
        return amount * (is_open if amount.ndim == 1 else is_open.reshape(-1, *[1] * (amount.ndim - 1)))

    def _uniform(self, low: float, high: float, per_image: tuple[int, ...]) -> Tensor:
        values = self._empty(per_image).uniform_(min(low, high), max(low, high))
        return values if self.percentile is None else values.fill_(low + (high - low) * self.percentile)

    def _empty(self, per_image: tuple[int, ...]) -> Tensor:
        dtype = torch.float64 if self.images.dtype == torch.float64 else torch.float32
        return self.images.new_empty((self.images.shape[0], *per_image), dtype=dtype)
