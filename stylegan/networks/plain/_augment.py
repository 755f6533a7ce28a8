"""The augmentation of a run. A snapshot keeps it for its settings and its strength `p`, which need no code."""

from __future__ import annotations

import importlib
from typing import Any

from torch import Tensor, nn

from torch_utils.persistence import persistent_class


def _readers_class() -> Any:
    try:
        return importlib.import_module("training.augment").AugmentPipe
    except ImportError as error:
        raise RuntimeError(
            "A snapshot holds only the settings of its augmentation. To apply it, run where training.augment can be "
            "imported, such as in the folder of Evergreen StyleGAN or of stylegan3."
        ) from error


@persistent_class
class AugmentPipe(nn.Module):
    """Opens anywhere. Only building a new one, or applying it, takes the reader's own `training.augment`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        vars(self).update(vars(_readers_class()(*args, **kwargs)))

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        pipe = object.__new__(_readers_class())
        vars(pipe).update(vars(self))
        return pipe.forward(*args, **kwargs)
