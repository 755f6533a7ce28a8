"""Reading the target of a projection, and measuring how far an image is from it."""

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

_MAX_SIDE, _MIN_SIDE = 256, 16  # Images are compared with their shorter side in this range. VGG halves it four times.


def read_target(
    G: Generator, path: str | os.PathLike[str], *, transform: str | None = None, padding: str | None = None
) -> np.ndarray:
    """Read an image to project, and crop, pad or stretch it to the generator's size as its training images were.

    Args:
        G: The generator.
        path: Any image file that a dataset may hold. If it has more than 8 bits, it is in the units of the
            generator's training data.
        transform: `center-crop`, `center-crop-wide`, `pad` or `stretch`. By default it is the one that the model has
            recorded, or else `center-crop`.
        padding: The colour around a padded image, in place of the recorded one.

    Returns:
        An HWC uint8 array, which `project` and `tune` take as `target`.
    """
    window = own_window(G) if own_window(G) and has_deep_values(path) else None
    recipe = _framing.recipe_for(G, _channels(G), transform, padding)
    return read_picture(path, dataclasses.replace(recipe, window=window)).transpose(1, 2, 0)


def _channels(G: Generator) -> int:
    if G.img_channels not in MODES:
        raise UserError(f"This network draws {G.img_channels} channels. Projection needs 1, 3 or 4.")
    return G.img_channels


def psnr(a: np.ndarray, b: np.ndarray) -> float:
    """Return the peak signal-to-noise ratio between two uint8 images, in dB."""
    error = np.mean((a.astype(np.float64) - b) ** 2)
    return 10 * math.log10(255**2 / error) if error else math.inf


class Distance:
    """The perceptual distance of an image [1, C, H, W] in [-1, 1] from the HWC uint8 `target`.

    With a list of targets, it takes a batch of as many images, and sums their distances.
    """

    def __init__(self, G: Generator, target: np.ndarray | Sequence[np.ndarray], loss: str) -> None:
        shape, targets = (*image_shape(G)[1:], _channels(G)), [target] if isinstance(target, np.ndarray) else target
        if wrong := [one.shape for one in targets if one.shape != shape]:
            raise UserError(f"This network draws images of shape {shape}, not {wrong[0]}. Use read_target.")
        if loss not in PERCEPTUAL_LOSSES:
            raise UserError(f"There is no loss {loss!r}. Choose from {', '.join(PERCEPTUAL_LOSSES)}.")
        device = next(G.parameters()).device
        self.image = torch.tensor(np.stack(targets), device=device).permute(0, 3, 1, 2).float() / 127.5 - 1
        try:
            self._network = detectors.load("vgg16" if loss == "lpips" else loss, device)
            self._target_features = self._features(self.image)
        except Unavailable as error:
            raise Unavailable(f"{error}\nOr use --loss=resnet18." if loss == "lpips" else str(error)) from error

    def __call__(self, image: Tensor) -> Tensor:
        return (self._features(image) - self._target_features).square().sum()

    def _features(self, image: Tensor) -> Tensor:
        shorter = min(image.shape[2:])
        if (side := min(max(shorter, _MIN_SIDE), _MAX_SIDE)) != shorter:
            image = F.interpolate(image, [length * side // shorter for length in image.shape[2:]], mode="area")
        # A greyscale or alpha channel is repeated to make an RGB image.
        views = torch.cat([planes.expand(-1, 3, -1, -1) for planes in image.split(3, dim=1)])
        return self._network.perceptual(127.5 * (views + 1))
