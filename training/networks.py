"""StyleGAN2 under the older edition's module name, with that edition's defaults."""

import copy
from typing import Any

from torch import Tensor

from stylegan.networks import discriminator, mapping, sources, stylegan2
from stylegan.networks.discriminator import DiscriminatorBlock, DiscriminatorEpilogue, MinibatchStdLayer
from stylegan.networks.layers import Conv2dLayer, FullyConnectedLayer, normalize_2nd_moment
from stylegan.networks.older_edition import spell_out
from stylegan.networks.stylegan2 import SynthesisLayer, ToRGBLayer, modulated_conv2d

__all__ = [
    "Conv2dLayer",
    "Discriminator",
    "DiscriminatorBlock",
    "DiscriminatorEpilogue",
    "FullyConnectedLayer",
    "Generator",
    "MappingNetwork",
    "MinibatchStdLayer",
    "SynthesisBlock",
    "SynthesisLayer",
    "SynthesisNetwork",
    "ToRGBLayer",
    "modulated_conv2d",
    "normalize_2nd_moment",
]


class _OlderDefaults:
    """Records the defaults as if they had been passed, so that a pickle means the same to every reader."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        order = type(self).__mro__
        kwargs = spell_out(order[order.index(_OlderDefaults) + 1], args, kwargs)
        super().__init__(**kwargs)
        if _OlderDefaults in type(self).__bases__:  # A user's subclass has arguments of its own.
            vars(self).update(_init_args=(), _init_kwargs=copy.deepcopy(kwargs))


class MappingNetwork(_OlderDefaults, mapping.MappingNetwork, source=sources.STYLEGAN2):
    """In training mode every call moves `w_avg`, unless it sets `skip_w_avg_update`."""

    def forward(  # type: ignore[override]
        self,
        z: Tensor | None,
        c: Tensor | None = None,
        truncation_psi: float = 1,
        truncation_cutoff: int | None = None,
        skip_w_avg_update: bool = False,
        update_emas: bool = False,
    ) -> Tensor:
        update = (self.training or update_emas) and not skip_w_avg_update
        return super().forward(z, c, truncation_psi, truncation_cutoff, update)


class SynthesisBlock(_OlderDefaults, stylegan2.SynthesisBlock, source=sources.STYLEGAN2):
    pass


class SynthesisNetwork(_OlderDefaults, stylegan2.SynthesisNetwork, source=sources.STYLEGAN2):
    pass


class Generator(_OlderDefaults, stylegan2.Generator, source=sources.STYLEGAN2):
    mapping_class = MappingNetwork


class Discriminator(_OlderDefaults, discriminator.Discriminator, source=sources.STYLEGAN2):
    pass
