"""Reads every image's header, and derives a recipe from the results."""

import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from PIL import ImageColor

from dnnlib.errors import InputError, UserError
from dnnlib.notices import some_of
from dnnlib.parallel import ordered_map
from stylegan._shapes import Resolution, Size, as_size, check_size, is_standard_square
from stylegan._window import Window
from stylegan.choices import TRANSFORMS
from stylegan.data import arrays
from stylegan.data._ledger import Ledger
from stylegan.data.decoding import Header, inspect
from stylegan.data.errors import BadPicture
from stylegan.data.recipe import MODES, Recipe
from stylegan.data.sources.base import Source

_MOST_CHOSEN = 512  # Phone photographs would allow 2048, which takes weeks to train.
_ENLARGEMENT = 1.15  # So that 28 px become 32 and 224 become 256, rather than losing most of their pixels.


def check_side(side: Resolution | None) -> None:
    """Raise `UserError` for a resolution that no network can have."""
    if side is not None:
        check_size(as_size(side))


def is_trainable(size: Size) -> bool:
    """Whether images of this size keep it when no resolution is given: squares whose side is a power of two."""
    return is_standard_square(size)


@dataclass(frozen=True)
class Survey:
    """How many of a source's images have each header, and which ones cannot be read."""

    headers: Counter[Header]
    skipped: dict[int, str]  # The reason for each skipped image, by its index in the source.
    has_one_range: bool
    # The width and height of each image, or zeros if it is skipped.
    sizes: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int), compare=False)

    @classmethod
    def take(cls, source: Source) -> Self:
        """Survey a source without using the cache."""
        inspect_unread(source, ledger := Ledger.blank(len(source.names)))
        return cls.of(ledger, source)

    @classmethod
    def of(cls, ledger: Ledger, source: Source) -> Self:
        if not (headers := Counter({Header(*header): count for header, count in ledger.tally().items()})):
            raise nothing_usable(source, ledger.skipped())
        sizes = ledger.each([(0, 0) if isinstance(header, str) else header[0] for header in ledger.outcomes], (0, 0))
        return cls(headers, ledger.skipped(), source.has_one_range, sizes.astype(np.int32))

    def to_json(self) -> Any:
        return {
            "headers": list(self.headers.items()),
            "skipped": list(self.skipped.items()),
            "has_one_range": self.has_one_range,
        }

    @classmethod
    def from_json(cls, record: Any) -> Self:
        headers = {Header(tuple(size), *rest): count for (size, *rest), count in record["headers"]}
        return cls(Counter(headers), dict(record["skipped"]), record["has_one_range"])

    def tally(self, field: str) -> Counter[Any]:
        """Count the images by the value of one field of their headers."""
        counts: Counter[Any] = Counter()
        for header, count in self.headers.items():
            counts[getattr(header, field)] += count
        return counts

    @property
    def uniform(self) -> Header | None:
        """The header of the images if all are 8-bit and have the same one, and otherwise `None`."""
        first = next(iter(self.headers))
        return first if len(self.headers) == 1 and first.is_plain else None

    @property
    def is_prepared(self) -> bool:
        """Whether all images are 8-bit squares of one size, and that size is a power of two."""
        return self.uniform is not None and is_trainable(self.uniform.size)

    @property
    def is_deep(self) -> bool:
        """Whether most of the images have more than 8 bits."""
        return 2 * self.tally("is_deep")[True] > self.headers.total()

    @property
    def common_size(self) -> Size:
        return self.tally("size").most_common(1)[0][0]

    def sensible_side(self) -> int:
        """Choose a resolution: the size of most images if it is trainable, or else near the median shorter side."""
        sizes = self.tally("size")
        if is_trainable(self.common_size) and 2 * sizes[self.common_size] > sizes.total():
            return self.common_size[0]
        median = sorted(map(min, sizes.elements()))[(sizes.total() - 1) // 2]
        return min(max(1 << (int(median * _ENLARGEMENT).bit_length() - 1), 8), _MOST_CHOSEN)

    def recipe(
        self,
        size: Size,
        transform: str | None,
        channels: int | None = None,
        resize_filter: str = "lanczos",
        *,
        window: Window | None = None,
        padding: str | None = None,
        bits: int = 8,
    ) -> Recipe:
        """Check the options and return a recipe.

        Unless `channels` is given, a prepared dataset keeps its own channels, and any other loses its transparency.
        """
        if channels not in (None, *MODES):
            raise UserError(f"--channels={channels} is not possible. Choose 1 for grey, 3 for RGB or 4 for RGBA.")
        if transform not in (None, *TRANSFORMS):
            raise UserError(f"There is no transform {transform!r}. Choose from {', '.join(TRANSFORMS)}.")
        if bits not in (8, 16):
            raise UserError(f"bits={bits} is not possible. Choose 8 or 16.")
        _check_padding(padding, transform)
        most = max(self.tally("channels"))
        channels = channels or (most if self.is_prepared else 1 if most < 3 else 3)
        if set(self.tally("size")) == {size} and (size[0] == size[1] or transform != "center-crop-wide"):
            transform = None
        return Recipe(size, channels, transform, resize_filter, self._usual_range(), window, padding, bits)

    def _usual_range(self) -> str:
        """Return the widest range that a third of the images need. In a stack, one image is enough."""
        ranges = self.tally("value_range")
        del ranges[None]
        least = 1 if self.has_one_range else max(ranges.total() / 3, 1)
        return next((name for name in reversed(arrays.RANGES) if ranges[name] >= least), arrays.UNIT)


def inspect_unread(source: Source, ledger: Ledger) -> None:
    """Read the headers of the images that the ledger has no outcome for, and record them."""

    def look(index: int) -> Header | str:
        try:
            return inspect(source.open(int(index)), source.describe(int(index)))
        except BadPicture as reason:
            return str(reason)

    unread: Any = ledger.unread()
    with warnings.catch_warnings(action="ignore"):  # Pillow's warnings do not name the file.
        for index, header in zip(unread, ordered_map(look, unread, "Reading headers"), strict=True):
            ledger.enter(index, header)


def _check_padding(padding: str | None, transform: str | None) -> None:
    if padding is None:
        return
    if transform not in ("pad", "center-crop-wide"):
        raise UserError("--padding is the colour of the borders that --transform=pad adds. Give that too.")
    try:
        ImageColor.getrgb(padding)
    except ValueError as error:
        raise UserError(
            f"--padding={padding} is not a colour. Give a name such as black, or a code such as #808080."
        ) from error


def nothing_usable(source: Source, skipped: dict[int, str]) -> InputError:
    """Return the error for a source in which no image can be used."""
    reasons = [f"{source.names[index]} {reason}" for index, reason in skipped.items()]
    if reasons and all("--window" in reason for reason in reasons):
        return InputError(f"{source.location} needs a window: {reasons[0]}.")
    if reasons:
        return InputError(f"{source.location} holds no image that can be used: {some_of(reasons)}.")
    others = f", only {some_of(source.ignored)}" if source.ignored else ""
    return InputError(f"{source.location} holds no images{others}. Give a folder or an archive with images in it.")
