"""Changing the base that a network starts from, as when a square model is fine-tuned on wide pictures.

Only two learned tensors have a cell for each place in the base: StyleGAN2's constant and the discriminator's first
dense layer. Both are stretched, so that what was at the border stays there. StyleGAN3's generator just shows more or
less of its plane.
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
        # Neighbouring cells are unrelated, so mixing them would give features that the network has never seen.
        target.synthesis.b4.const.copy_(F.interpolate(source.synthesis.b4.const[None], new, mode="nearest-exact")[0])
    elif isinstance(target, Discriminator):
        stored, layer = source.b4.fc, target.b4.fc
        cells = F.interpolate(stored.weight.unflatten(1, (-1, *old)), new, mode="nearest-exact").flatten(1)
        # The layer sums over the cells, and that sum keeps its size.
        gain = stored.weight_gain * stored.in_features / (layer.weight_gain * layer.in_features)
        layer.weight.copy_(cells * gain)
