"""Image shapes, and the sizes that the networks support.

A network starts from a small feature map, its base, of `init_res` = (rows, columns) cells, and doubles it repeatedly.
The usual base is 4x4. `img_resolution` is the side that the image would have with that base, so the real image has
`img_resolution / 4` pixels for each cell. This nominal resolution determines the layers' names and channel counts.
"""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from dnnlib.errors import UserError
from stylegan import _limits

Size = tuple[int, int]
"""Width and height, in the order in which users write them."""

Resolution = int | str | Sequence[int]
"""A size as a user gives it: the side of a square, `"WxH"`, or `(width, height)`."""

SQUARE_BASE = (4, 4)

_BASE_SIDES = range(2, 17)  # Up to 16, so that 16:9 is possible.
_SCALES = [2**power for power in range(1, 12)]


class ImageShape(NamedTuple):
    """The shape of one image, in PyTorch's order.

    Attributes:
        channels: 1 for greyscale, 3 for RGB and 4 for RGBA.
        height: The height in pixels.
        width: The width in pixels.
    """

    channels: int
    height: int
    width: int

    @property
    def size(self) -> Size:
        """The width and the height, in that order."""
        return self.width, self.height


def image_size(network: Any) -> Size:
    """Return the size of the images that a generator makes or a discriminator takes. Forks' networks work too."""
    base = getattr(network, "init_res", SQUARE_BASE) if getattr(network, "square", True) else (4, 2)
    return map_size(network.img_resolution, base)[::-1]


def image_shape(network: Any) -> ImageShape:
    return ImageShape(network.img_channels, *image_size(network)[::-1])


def map_size(resolution: int, init_res: Sequence[int]) -> tuple[int, int]:
    """Return the height and width of the feature maps at this nominal resolution."""
    return resolution * init_res[0] // 4, resolution * init_res[1] // 4


def checked_base(init_res: Sequence[int]) -> tuple[int, int]:
    if len(init_res) != 2 or not all(side == int(side) and 1 <= side <= 64 for side in init_res):
        raise ValueError(f"init_res must be [rows, columns], each from 1 to 64, not {init_res!r}")
    return int(init_res[0]), int(init_res[1])


def base_keyword(init_res: Sequence[int]) -> dict[str, Any]:
    """Return `init_res` as a constructor argument. The 4x4 default is omitted, as the reference does not accept it."""
    return {} if tuple(init_res) == SQUARE_BASE else {"init_res": list(init_res)}


def network_keywords(shape: ImageShape, init_res: Sequence[int] | None = None) -> dict[str, Any]:
    """Return the constructor arguments for images of this shape. The default base is the one nearest to 4x4."""
    if init_res is None:
        init_res = base_of(shape.size) or (SQUARE_BASE if shape.height == shape.width else None)
    if init_res is None:
        raise ValueError(f"no network has the size {size_text(shape.size)}; {_suggestion(shape.size)}")
    resolution = 4 * shape.height // checked_base(init_res)[0]
    if map_size(resolution, init_res) != shape[1:]:
        raise ValueError(f"init_res={list(init_res)} does not have the proportions of {size_text(shape.size)}")
    return {"img_resolution": resolution, "img_channels": shape.channels, **base_keyword(init_res)}


def base_of(size: Size, resolution: int | None = None) -> tuple[int, int] | None:
    """Return an `init_res` that gives this size, at the nominal `resolution` if one is given, or `None`."""
    width, height = size
    bases = [
        (height // scale, width // scale)
        for scale in ([resolution // 4] if resolution else _SCALES[::-1])
        if width % scale == height % scale == 0 and width // scale in _BASE_SIDES and height // scale in _BASE_SIDES
    ]
    if size == (4, 4):
        return SQUARE_BASE
    # With about 16 cells, the network costs as much as a square one of the same nominal resolution.
    return min(bases, key=lambda base: abs(math.log2(math.prod(base) / 16)), default=None)


def is_standard_square(size: Size) -> bool:
    """Whether the size is a square whose side is a power of two."""
    return size[0] == size[1] >= 4 and size[0].bit_count() == 1


def check_size(size: Size) -> None:
    """Refuse a size that no network can have, and name the nearest that one can."""
    _limits.check_pixels(size)
    if not (is_standard_square(size) or base_of(size)):
        raise UserError(
            f"--resolution={as_resolution(size)} is not a size that the networks can have. Width and height must each "
            f"be a number from {_BASE_SIDES[0]} to {_BASE_SIDES[-1]} times the same power of two, and "
            f"{_suggestion(size)}."
        )


def _suggestion(size: Size) -> str:
    return "the nearest such sizes are " + ", ".join(str(as_resolution(near)) for near in nearest_sizes(size))


def nearest_sizes(size: tuple[float, float], count: int = 3) -> list[Size]:
    """Return the nearest supported sizes, ranked by aspect ratio, then by area, then by a base near 16 cells."""

    def distance(other: Size) -> float:
        along_x, along_y = (math.log(new / old) for new, old in zip(other, size, strict=True))
        cells = math.prod(base_of(other) or SQUARE_BASE)
        return 3 * abs(along_x - along_y) + abs(along_x + along_y) / 2 + 0.1 * abs(math.log(cells / 16))

    bases = list(itertools.product(_BASE_SIDES, repeat=2))
    sizes = {(width * scale, height * scale) for width, height in bases for scale in _SCALES}
    return sorted(sorted(other for other in sizes if min(other) >= 8), key=distance)[:count]


def as_size(resolution: Resolution) -> Size:
    """Convert `256`, `"640x384"` or `(640, 384)` to a width and a height."""
    sides: Any = resolution
    if isinstance(sides, str):
        words = re.split(r"\s*[xX\u00d7*,]\s*", sides.strip())
        sides = [int(word) if re.fullmatch(r"\d{1,100}", word) else None for word in words]
    sides = list(sides) if isinstance(sides, Sequence) else [sides]
    if len(sides) not in (1, 2) or not all(hasattr(side, "__index__") and side > 0 for side in sides):
        raise UserError(f"{resolution!r} is not a resolution. Give a side such as 256, or a size such as 640x384.")
    return int(sides[0]), int(sides[-1])


def as_resolution(size: Size) -> int | str:
    """The value of `--resolution` for this size."""
    return size[0] if size[0] == size[1] else f"{size[0]}x{size[1]}"


def size_text(size: Size) -> str:
    """Format a size as `256 px` or `640x384 px`."""
    return f"{as_resolution(size)} px"
