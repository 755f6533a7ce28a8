"""Optimisations that can be switched off, to measure their effect or in cases where they do not help."""

import contextlib
from collections.abc import Iterator

fusion = True
"""Modulation happens inside the kernels of its neighbours, and the backward pass keeps one large tensor a layer."""

channels_last = True
"""On a GPU, layers that run on tensor cores keep their features channels-last."""

padded_widths = True
"""On a GPU, StyleGAN3 computes with a multiple of 8 channels."""

joint_passes = True
"""The discriminator judges fakes and reals in one pass."""

direct_calls = True
"""In a training step, our kernels are called without PyTorch's dispatcher."""


@contextlib.contextmanager
def switched_off(*names: str) -> Iterator[None]:
    """Inside the block, the optimisations of these names are not used. The results differ only by rounding."""
    before = {name: globals()[name] for name in names}
    globals().update(dict.fromkeys(names, False))
    try:
        yield
    finally:
        globals().update(before)
