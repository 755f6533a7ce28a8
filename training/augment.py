"""Augmentation under the reference's module name. The code is in `stylegan.augment`."""

from stylegan.augment import AugmentPipe
from stylegan.augment.wavelets import wavelets

__all__ = ["AugmentPipe", "wavelets"]
