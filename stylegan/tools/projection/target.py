"""The picture to be matched, and how far another is from it."""

import dataclasses
import math
import os
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dnnlib.errors import UserError
from stylegan._deep_images import own_window
from stylegan._protocol import Generator
from stylegan._shapes import image_shape
from stylegan.choices import PERCEPTUAL_LOSSES
from stylegan.data import _framing
from stylegan.data.decoding import has_deep_values, read_picture
from stylegan.data.recipe import MODES
from stylegan.perception import detectors
from stylegan.perception.weights import Unavailable

_LARGEST, _SMALLEST = 256, 16  # Limits of the shorter side at which pictures are compared. VGG halves it four times.


def read_target(
    G: Generator, path: str | os.PathLike[str], *, transform: str | None = None, padding: str | None = None
) -> np.ndarray:
    """Read an image as HWC uint8, cropped, padded or stretched to the generator's size as its training data was.

    Args:
        G: The generator.
        path: Any image file that a dataset may hold. If it has more than 8 bits, it is in the units of the
            generator's training data.
        transform: `center-crop`, `center-crop-wide`, `pad` or `stretch`. By default it is the one that the model has
            recorded, or else `center-crop`.
        padding: The colour around a padded image, in place of the recorded one.
    """
    window = own_window(G) if own_window(G) and has_deep_values(path) else None
    recipe = _framing.recipe_for(G, _channels(G), transform, padding)
    return read_picture(path, dataclasses.replace(recipe, window=window)).transpose(1, 2, 0)


def _channels(G: Generator) -> int:
    if G.img_channels not in MODES:
        raise UserError(f"This network draws {G.img_channels} channels. Projection needs 1, 3 or 4.")
    return G.img_channels


def psnr(a: np.ndarray, b: np.ndarray) -> float:
    """Of two uint8 pictures, in dB."""
    error = np.mean((a.astype(np.float64) - b) ** 2)
    return 10 * math.log10(255**2 / error) if error else math.inf


class Distance:
    """How far an image [1, C, H, W] in [-1, 1] is from the HWC uint8 `target`, in the eyes of a pretrained network.

    With a list of targets, it takes as many images, and sums their distances.
    """

    def __init__(self, G: Generator, target: np.ndarray | Sequence[np.ndarray], loss: str) -> None:
        shape, targets = (*image_shape(G)[1:], _channels(G)), [target] if isinstance(target, np.ndarray) else target
        if wrong := [one.shape for one in targets if one.shape != shape]:
            raise UserError(f"This network draws pictures of shape {shape}, not {wrong[0]}. Use read_target.")
        if loss not in PERCEPTUAL_LOSSES:
            raise UserError(f"There is no loss {loss!r}. Choose from {', '.join(PERCEPTUAL_LOSSES)}.")
        device = next(G.parameters()).device
        self.image = torch.tensor(np.stack(targets), device=device).permute(0, 3, 1, 2).float() / 127.5 - 1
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
