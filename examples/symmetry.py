"""A loss term of your own, which asks for images that look the same in a mirror.

stylegan train --config=examples/symmetry.toml
"""

from torch import Tensor

from training.losses import Batch


def asymmetry(batch: Batch) -> Tensor:
    return (batch.fakes - batch.fakes.flip(3)).square().mean((1, 2, 3))
