"""A look at every picture's header, and the recipe that follows from it."""

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

from dnnlib.errors import InputError, UserError
from dnnlib.notices import some_of
from dnnlib.parallel import ordered_map
from stylegan._shapes import Resolution, Size, as_size, check_size, is_standard_square
from stylegan.choices import TRANSFORMS
from stylegan.data import arrays
from stylegan.data.decoding import Header, inspect
from stylegan.data.errors import BadPicture
from stylegan.data.recipe import MODES, Recipe
from stylegan.data.sources.base import Source

_MOST_CHOSEN = 512  # Phone photographs would allow 2048, which takes weeks to train.
_ENLARGEMENT = 1.15  # So that 28 px become 32 and 224 become 256, rather than losing most of their pixels.


def check_side(side: Resolution | None) -> None:
    """Refuse a resolution that no network can have."""
    if side is not None:
        check_size(as_size(side))


def is_trainable(size: Size) -> bool:
    """Whether pictures of this size keep it when no resolution is given: squares whose side is a power of two."""
    return is_standard_square(size)


@dataclass(frozen=True)
class Survey:
    headers: Counter[Header]
    skipped: dict[int, str]  # Reasons, by the picture's place in the source.
    has_one_range: bool

    @classmethod
    def take(cls, source: Source) -> Self:
        def look(index: int) -> Header | str:
            try:
                return inspect(source.open(index), source.describe(index))
            except BadPicture as reason:
                return str(reason)

        survey = cls(Counter(), {}, source.has_one_range)
        with warnings.catch_warnings(action="ignore"):  # Pillow's do not say which file they mean.
            for index, header in enumerate(ordered_map(look, range(len(source.names)), "Reading headers")):
                if isinstance(header, str):
                    survey.skipped[index] = header
                else:
                    survey.headers[header] += 1
        if not survey.headers:
            raise nothing_usable(source, survey.skipped)
        return survey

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
        counts: Counter[Any] = Counter()
        for header, count in self.headers.items():
            counts[getattr(header, field)] += count
        return counts

    @property
    def uniform(self) -> Header | None:
        """The header of all the pictures, if they are 8-bit and alike."""
        first = next(iter(self.headers))
        return first if len(self.headers) == 1 and first.is_plain else None

    @property
    def is_prepared(self) -> bool:
        return self.uniform is not None and is_trainable(self.uniform.size)

    @property
    def common_size(self) -> Size:
        return self.tally("size").most_common(1)[0][0]

    def sensible_side(self) -> int:
        """The size of most of the pictures if that can be trained on, or else about their median shorter side."""
        sizes = self.tally("size")
        if is_trainable(self.common_size) and 2 * sizes[self.common_size] > sizes.total():
            return self.common_size[0]
        median = sorted(map(min, sizes.elements()))[(sizes.total() - 1) // 2]
        return min(max(1 << (int(median * _ENLARGEMENT).bit_length() - 1), 8), _MOST_CHOSEN)

    def recipe(
        self, size: Size, transform: str | None, channels: int | None = None, resize_filter: str = "lanczos"
    ) -> Recipe:
        """Unless `channels` is given, a prepared set keeps its own, and others lose their transparency."""
        if channels not in (None, *MODES):
            raise UserError(f"--channels={channels} is not possible. Choose 1 for grey, 3 for RGB or 4 for RGBA.")
        if transform not in (None, *TRANSFORMS):
            raise UserError(f"There is no transform {transform!r}. Choose from {', '.join(TRANSFORMS)}.")
        most = max(self.tally("channels"))
        channels = channels or (most if self.is_prepared else 1 if most < 3 else 3)
        if set(self.tally("size")) == {size} and (size[0] == size[1] or transform != "center-crop-wide"):
            transform = None
        return Recipe(size, channels, transform, resize_filter, self._usual_range())

    def _usual_range(self) -> str:
        """The widest range that a third of the pictures prove or, in a stack, any one."""
        ranges = self.tally("value_range")
        del ranges[None]
        least = 1 if self.has_one_range else max(ranges.total() / 3, 1)
        return next((name for name in reversed(arrays.RANGES) if ranges[name] >= least), arrays.UNIT)


def nothing_usable(source: Source, skipped: dict[int, str]) -> InputError:
    reasons = [f"{source.names[index]} {reason}" for index, reason in skipped.items()]
    if reasons:
        return InputError(f"{source.location} holds no picture that can be used: {some_of(reasons)}.")
    others = f", only {some_of(source.ignored)}" if source.ignored else ""
    return InputError(f"{source.location} holds no pictures{others}. Give a folder or an archive with pictures in it.")
