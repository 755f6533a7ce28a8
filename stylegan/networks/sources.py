"""The source text that our snapshots carry.

The reference runs a record's text and takes the class from it. These few lines hand it its own classes, so that a
snapshot of ours runs on its kernels and needs nothing of this project.
"""

_STYLEGAN2_CLASSES = (
    "Conv2dLayer, Discriminator, DiscriminatorBlock, DiscriminatorEpilogue, FullyConnectedLayer, Generator, "
    "MappingNetwork, MinibatchStdLayer, SynthesisBlock, SynthesisLayer, SynthesisNetwork, ToRGBLayer"
)
_STYLEGAN3_CLASSES = "FullyConnectedLayer, Generator, MappingNetwork, SynthesisInput, SynthesisLayer, SynthesisNetwork"
_HEADER = "# Written by Evergreen StyleGAN. The reader supplies the classes.\n"

STYLEGAN2 = f"""{_HEADER}try:
    from training.networks_stylegan2 import {_STYLEGAN2_CLASSES}
except ImportError:
    from training.networks import {_STYLEGAN2_CLASSES}
"""
STYLEGAN3 = f"{_HEADER}from training.networks_stylegan3 import {_STYLEGAN3_CLASSES}\n"
AUGMENT = f"{_HEADER}from training.augment import AugmentPipe\n"
