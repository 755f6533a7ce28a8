"""The picture to be matched, and how far another is from it."""

import math
import os

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dnnlib.errors import UserError
from stylegan._deep_images import own_window
from stylegan._protocol import Generator
from stylegan._shapes import image_shape, image_size
from stylegan.choices import PERCEPTUAL_LOSSES
from stylegan.data.decoding import has_deep_values, read_picture
from stylegan.data.recipe import MODES, Recipe
from stylegan.perception import detectors
from stylegan.perception.weights import Unavailable

_LARGEST, _SMALLEST = 256, 16  # Limits of the shorter side at which pictures are compared. VGG halves it four times.


def read_target(G: Generator, path: str | os.PathLike[str]) -> np.ndarray:
    """Read an image as HWC uint8, cropped and resized to the generator's size as a dataset's would be.

    Args:
        G: The generator.
        path: Any image file that a dataset may hold. If it has more than 8 bits, it is in the units of the
            generator's training data.
    """
    window = own_window(G) if own_window(G) and has_deep_values(path) else None
    return read_picture(path, Recipe(image_size(G), _channels(G), window=window)).transpose(1, 2, 0)


def _channels(G: Generator) -> int:
    if G.img_channels not in MODES:
        raise UserError(f"This network draws {G.img_channels} channels. Projection needs 1, 3 or 4.")
    return G.img_channels


def psnr(a: np.ndarray, b: np.ndarray) -> float:
    """Of two uint8 pictures, in dB."""
    error = np.mean((a.astype(np.float64) - b) ** 2)
    return 10 * math.log10(255**2 / error) if error else math.inf


class Distance:
    """How far an image [1, C, H, W] in [-1, 1] is from the HWC uint8 `target`, in the eyes of a pretrained network."""

    def __init__(self, G: Generator, target: np.ndarray, loss: str) -> None:
        shape = (*image_shape(G)[1:], _channels(G))
        if target.shape != shape:
            raise UserError(f"This network draws pictures of shape {shape}, not {target.shape}. Use read_target.")
        if loss not in PERCEPTUAL_LOSSES:
            raise UserError(f"There is no loss {loss!r}. Choose from {', '.join(PERCEPTUAL_LOSSES)}.")
        device = next(G.parameters()).device
        self.image = (
            torch.tensor(np.ascontiguousarray(target), device=device).permute(2, 0, 1)[None].float() / 127.5 - 1
        )
        try:
            self._network = detectors.load("vgg16" if loss == "lpips" else loss, device)
            self._wanted = self._features(self.image)
        except Unavailable as error:
            raise Unavailable(f"{error}\nOr use --loss=resnet18." if loss == "lpips" else str(error)) from error

    def __call__(self, image: Tensor) -> Tensor:
        return (self._features(image) - self._wanted).square().sum()

    def _features(self, image: Tensor) -> Tensor:
        shorter = min(image.shape[2:])
        if (side := min(max(shorter, _SMALLEST), _LARGEST)) != shorter:
            image = F.interpolate(image, [length * side // shorter for length in image.shape[2:]], mode="area")
        # Grey and opacity are each seen as a grey picture.
        views = torch.cat([planes.expand(-1, 3, -1, -1) for planes in image.split(3, dim=1)])
        return self._network.perceptual(127.5 * (views + 1))
