"""Adapting to another `init_res`, as when a square model is fine-tuned on wide images.

Only two learned tensors depend on `init_res`: StyleGAN2's constant input and the discriminator's first dense layer.
Both are stretched, so that what was at the border stays there. StyleGAN3's generator has no such tensor, and shows a
larger or smaller part of its infinite input plane.
"""

from typing import Any

import torch.nn.functional as F

from stylegan.networks import stylegan2
from stylegan.networks.discriminator import Discriminator


def adapt_base(source: Any, target: Any) -> None:
    old, new = tuple(source.init_res), tuple(target.init_res)
    if old == new:
        return
    if isinstance(target, stylegan2.Generator):
        # Neighbouring cells are unrelated, so interpolating between them would give features that the network has never
        # seen.
        target.synthesis.b4.const.copy_(F.interpolate(source.synthesis.b4.const[None], new, mode="nearest-exact")[0])
    elif isinstance(target, Discriminator):
        stored, layer = source.b4.fc, target.b4.fc
        cells = F.interpolate(stored.weight.unflatten(1, (-1, *old)), new, mode="nearest-exact").flatten(1)
        # The layer sums over the cells, so the weights are rescaled to keep the magnitude of that sum.
        gain = stored.weight_gain * stored.in_features / (layer.weight_gain * layer.in_features)
        layer.weight.copy_(cells * gain)
