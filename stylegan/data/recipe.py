"""The recipe says what images are converted to, and computes how they are cropped, resized and padded."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageColor

from stylegan._shapes import Size
from stylegan._window import Window
from stylegan.data.errors import BadPicture

MODES = {1: "L", 3: "RGB", 4: "RGBA"}

Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""


@dataclass(frozen=True)
class Recipe:
    """The size, channels and bit depth that images are converted to, and how they get there."""

    size: Size
    channels: int
    transform: str | None = "center-crop"  # One of `TRANSFORMS`. With `None`, images must already have the size.
    resize_filter: str = "lanczos"
    usual_range: str = "0..1"  # The range to assume for floats that fit more than one of `arrays.RANGES`.
    window: Window | None = None  # The values of black and white. Without one, they follow from an image's type.
    padding: str | None = None  # A colour that Pillow knows.
    bits: int = 8  # Or 16.

    @property
    def dtype(self) -> type[np.uint8 | np.uint16]:
        return np.uint8 if self.bits == 8 else np.uint16

    @property
    def padding_colour(self) -> int | tuple[int, ...]:
        usual = "#0000" if self.channels == 4 else "white" if self.transform == "pad" else "black"
        return ImageColor.getcolor(self.padding or usual, MODES[self.channels])

    @property
    def shape(self) -> tuple[int, int, int]:
        """The [C, H, W] of the result. `center-crop-wide` pads its strip to a square."""
        width, height = self.size
        return self.channels, width if self.transform == "center-crop-wide" else height, width

    def placement(self, size: Size) -> tuple[Box, Size]:
        """Return the box to crop from an upright image of this size, and the size to resize it to."""
        (width, height), (wanted_width, wanted_height) = size, self.size
        kept_width, kept_height, result = width, height, self.size
        if self.transform == "center-crop":
            kept_width = min(width, max(round(height * wanted_width / wanted_height), 1))
            kept_height = min(height, max(round(width * wanted_height / wanted_width), 1))
        elif self.transform == "center-crop-wide":
            # NVIDIA's tool counts these rows at the output's scale but cuts them from the input, and we match its
            # output.
            kept_height = round(wanted_width * height / width)
            if width < wanted_width or kept_height < wanted_height:
                raise BadPicture(f"is {width}x{height}, too small or too wide for center-crop-wide")
        elif self.transform == "pad":
            scale = min(wanted_width / width, wanted_height / height)
            result = max(round(width * scale), 1), max(round(height * scale), 1)
        left, top = (width - kept_width) // 2, (height - kept_height) // 2
        return (left, top, left + kept_width, top + kept_height), result

    def frame(self, image: Image.Image, box: Box, size: Size, blank: float | None = None) -> Image.Image:
        """Crop `box` from `image`, resize it to `size`, and centre it on the padding.

        Pixels outside the box do not affect the result. If `image` is a single channel, `blank` is its padding
        value.
        """
        left, top, right, bottom = box
        whole = (
            math.floor(left),
            math.floor(top),
            min(math.ceil(right), image.width),
            min(math.ceil(bottom), image.height),
        )
        if whole != (0, 0, *image.size):
            image = image.crop(whole)
        if image.size != size:
            within = (
                left - whole[0],
                top - whole[1],
                min(right - whole[0], image.width),
                min(bottom - whole[1], image.height),
            )
            image = image.resize(size, Image.Resampling[self.resize_filter.upper()], within)
        _, height, width = self.shape
        if image.size == (width, height):
            return image
        canvas = Image.new(image.mode, (width, height), self.padding_colour if blank is None else blank)
        canvas.paste(image, ((width - image.width) // 2, (height - image.height) // 2))
        return canvas
