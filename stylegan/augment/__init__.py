"""Differentiable augmentation of the discriminator's input (Karras et al. 2020, "Training GANs with Limited Data")."""

from stylegan.augment.pipe import AugmentPipe

__all__ = ["AugmentPipe"]
