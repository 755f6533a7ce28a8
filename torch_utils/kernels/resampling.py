"""The geometry of upsample-filter-downsample, shared by operators and kernels."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from torch_utils.kernels.plans import remembered

Factor = int | Sequence[int]
"""One number for both axes, or `[x, y]`."""

Padding = int | Sequence[int]
"""One number for all sides, `[x, y]`, or `[left, right, top, bottom]`. Negative amounts crop."""

_LARGEST_NUMBER = 2**31 - 1  # Of a factor or a padding. With more, sizes could overflow in PyTorch itself.

# A kernel's scratch memory, and the images of its self-check, grow with the factors and the filter however small the
# result is, and on a GPU positions have 32 bits. Beyond these limits, the portable version runs.
_MOST_NATIVE_FACTOR, _MOST_NATIVE_TAPS, _MOST_NATIVE_PADDING = 16, 256, 2**20
_MOST_NATIVE_FILTER_ELEMENTS = 96 * 96


class Axis(NamedTuple):
    """Insert `up - 1` zeros after each sample, pad, apply a filter of `taps` taps, and keep every `down`-th result."""

    up: int
    down: int
    before: int
    after: int
    taps: int

    def output_length(self, length: int) -> int:
        return (length * self.up + self.before + self.after - self.taps) // self.down + 1

    def adjoint(self, length: int) -> "Axis":
        """The axis that takes this one's output back to `length` samples."""
        after = length * self.up - self.output_length(length) * self.down + self.before - self.up + 1
        return Axis(self.down, self.up, self.taps - 1 - self.before, after, self.taps)

    def padded(self, period: int) -> "Axis":
        """This axis with a filter's length of padding or a little more, `before` being unchanged modulo `period`."""
        return Axis(self.up, self.down, self.taps + (self.before - self.taps) % period, self.taps, self.taps)

    def suits_kernels(self) -> bool:
        return (
            max(self.up, self.down) <= _MOST_NATIVE_FACTOR
            and self.taps <= _MOST_NATIVE_TAPS
            and max(abs(self.before), abs(self.after)) <= _MOST_NATIVE_PADDING
        )


UNTOUCHED = Axis(up=1, down=1, before=0, after=0, taps=1)


class Resampling(NamedTuple):
    """Everything about an `upfirdn2d` call but its tensors."""

    x: Axis
    y: Axis
    correlate: bool
    gain: float

    @staticmethod
    def plan(
        f: Tensor | None, up: Factor, down: Factor, padding: Padding, correlate: bool, gain: float
    ) -> "Resampling":
        return _plan(filter_size(f), up, down, frozen(padding), bool(correlate), float(gain))

    @remembered
    def output_size(self, size: Sequence[int]) -> tuple[int, int]:
        """(height, width) of the result for an input whose shape ends in (height, width)."""
        height, width = self.y.output_length(size[-2]), self.x.output_length(size[-1])
        if height < 1 or width < 1:
            raise ValueError(
                f"a {size[-1]}x{size[-2]} image, upsampled and padded, is smaller than the "
                f"{self.x.taps}x{self.y.taps} filter; add padding"
            )
        return height, width

    @remembered
    def adjoint(self, size: Sequence[int]) -> "Resampling":
        """The transposed linear map, which computes the gradient for an input of this size."""
        return Resampling(self.x.adjoint(size[-1]), self.y.adjoint(size[-2]), not self.correlate, self.gain)

    @remembered
    def passes(self) -> tuple["Resampling", "Resampling"]:
        """For a 1-D filter, the pass along the rows and the one along the columns."""
        return self._replace(y=UNTOUCHED, gain=1), self._replace(x=UNTOUCHED)

    @remembered
    def typical(self, rank: int, down: int = 1) -> "Resampling | None":
        """A stand-in that fits any image, for all the plans that run the same kernels as this one.

        Those depend on the padding only through its phase. `rank` is the filter's, and `down` is the factor of a
        downsampling that follows. The result is `None` if the plan is beyond the kernels' limits.
        """
        x, y = self.x, self.y
        is_filter_large = rank == 2 and x.taps * y.taps > _MOST_NATIVE_FILTER_ELEMENTS
        if is_filter_large or not (x.suits_kernels() and y.suits_kernels()):
            return None
        return Resampling(x.padded(x.up * x.down * down), y.padded(y.up * y.down * down), self.correlate, 0.5)

    def flatten(self) -> tuple[list[int], float]:
        """As types that a `torch.library` schema can carry."""
        return [*self.x, *self.y, int(self.correlate)], self.gain

    @staticmethod
    def unflatten(numbers: Sequence[int], gain: float) -> "Resampling":
        return _unflatten(tuple(numbers), gain)


@remembered
def _plan(
    taps: tuple[int, int], up: Factor, down: Factor, padding: Padding, correlate: bool, gain: float
) -> Resampling:
    (up_x, up_y), (down_x, down_y), (left, right, top, bottom) = factors(up), factors(down), sides(padding)
    if max(up_x, up_y, down_x, down_y, *map(abs, (left, right, top, bottom))) > _LARGEST_NUMBER:
        raise ValueError(
            f"resampling factors and padding can be at most {_LARGEST_NUMBER}; got up={up}, down={down} and "
            f"padding={padding}"
        )
    return Resampling(
        Axis(up_x, down_x, left, right, taps[0]), Axis(up_y, down_y, top, bottom, taps[1]), correlate, gain
    )


@remembered
def _unflatten(numbers: tuple[int, ...], gain: float) -> Resampling:
    return Resampling(Axis(*numbers[:5]), Axis(*numbers[5:10]), bool(numbers[10]), gain)


def frozen(padding: Padding) -> Padding:
    """With a tuple in place of a list, so that it can be a cache's key."""
    return tuple(padding) if isinstance(padding, list) else padding


def _integers(value: int | Sequence[int]) -> list[int]:
    return [operator.index(item) for item in (value if isinstance(value, Sequence) else [value])]


def factors(value: Factor) -> tuple[int, int]:
    """(x, y) resampling factors."""
    numbers = _integers(value)
    if len(numbers) not in (1, 2) or min(numbers) < 1:
        raise ValueError(f"a resampling factor is an integer of at least 1, or [x, y]; got {value}")
    return numbers[0], numbers[-1]


def sides(padding: Padding) -> tuple[int, int, int, int]:
    """(left, right, top, bottom) padding."""
    if type(padding) is int:
        return padding, padding, padding, padding
    numbers = _integers(padding)
    if len(numbers) == 4:
        return numbers[0], numbers[1], numbers[2], numbers[3]
    if len(numbers) in (1, 2):
        return numbers[0], numbers[0], numbers[-1], numbers[-1]
    raise ValueError(f"padding is an integer, [x, y] or [left, right, top, bottom]; got {padding}")


def filter_size(f: Tensor | None) -> tuple[int, int]:
    """(x, y) tap counts. A 1-D filter acts along both axes, and `None` is a single tap."""
    if f is None:
        return 1, 1
    shape = f.shape
    if len(shape) not in (1, 2) or 0 in shape:
        raise ValueError(f"a filter has shape [taps] or [rows, columns]; got {list(shape)}")
    return shape[-1], shape[0]
