"""Blending two generators of one lineage (Pinkney and Adler 2020, "Resolution Dependent GAN Interpolation")."""

import copy
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dnnlib.errors import UserError
from dnnlib.notices import notify, some_of
from stylegan._protocol import Generator

_RELATED = 0.1  # The least correlation of the weights. That of unrelated networks is near zero.


def blend(A: Generator, B: Generator, *, from_resolution: int | None = None, share: float | None = None) -> Generator:
    """A new generator that is partly `A` and partly `B`. Neither is changed.

    One must have been fine-tuned from the other, or both from the same model.

    Args:
        A: The generator that supplies whatever `B` does not.
        B: The other generator.
        from_resolution: Take from `B` only the layers that draw detail of this resolution and finer. The mapping
            network and the classes then stay those of `A`. Without it, all weights are blended.
        share: The weight of `B` in those layers, from 0 to 1. The default is 1 with `from_resolution`, and else 0.5.
    """
    if share is None:
        share = 0.5 if from_resolution is None else 1
    if not 0 <= share <= 1:
        raise UserError(f"The share of the second model must be from 0 to 1, not {share}.")
    ours, theirs = A.state_dict(), B.state_dict()
    _check_shapes(ours, theirs, "synthesis.", "Blend a model with one that was fine-tuned from it at the same size.")
    if from_resolution is None:
        _check_shapes(ours, theirs, "mapping.", "Blend from a resolution on, which keeps the first mapping network.")
    if not are_related(A, B):
        notify("Warning: these models' weights have nothing in common, so their blend will probably draw nonsense.")
    taken = list(ours) if from_resolution is None else _tensors_from(A, from_resolution)
    result: Any = copy.deepcopy(A).requires_grad_(False).eval()
    result.load_state_dict(ours | {name: _between(ours[name], theirs[name], share) for name in taken})
    if share > 0.5 and getattr(A, "value_range", None) != (window := getattr(B, "value_range", None)):
        result.value_range = window  # The last layer sets what black and white mean.
    return result


def _between(a: Tensor, b: Tensor, share: float) -> Tensor:
    return torch.lerp(a, b.to(a), share) if a.is_floating_point() else a


def layer_resolutions(G: Generator) -> dict[str, int]:
    """For each block or layer of the synthesis network, the side of the smallest image that can hold its detail.

    StyleGAN3 samples its feature maps more finely than that, so there it follows from the layer's cutoff frequency.
    """
    sides = {}
    for name, layer in G.synthesis.named_children():  # A fork may have further ones, which belong to no resolution.
        if cutoff := getattr(layer, "out_cutoff", None) or getattr(layer, "bandwidth", None):
            sides[name] = 2 ** math.ceil(math.log2(2 * cutoff) - 1e-6)
        elif hasattr(layer, "resolution"):
            sides[name] = layer.resolution
    return sides


def _tensors_from(G: Generator, side: int) -> list[str]:
    resolutions = layer_resolutions(G)
    if side not in resolutions.values():
        choices = ", ".join(map(str, sorted(set(resolutions.values()))))
        raise UserError(f"These models have no layers of resolution {side}. Choose one of {choices}.")
    prefixes = tuple(f"synthesis.{name}." for name, resolution in resolutions.items() if resolution >= side)
    # This buffer of StyleGAN3 measures the output of the layer before, so it stays with that layer.
    at_the_seam = f"{prefixes[0]}magnitude_ema"
    return [name for name in G.state_dict() if name.startswith(prefixes) and name != at_the_seam]


def _check_shapes(ours: dict[str, Tensor], theirs: dict[str, Tensor], prefix: str, way_out: str) -> None:
    a, b = ({(name, t.shape) for name, t in state.items() if name.startswith(prefix)} for state in (ours, theirs))
    if misfits := sorted({name for name, _ in a ^ b}):
        raise UserError(f"The two models have different architectures: they differ in {some_of(misfits)}. {way_out}")


def are_related(A: Generator, B: Generator) -> bool:
    """Whether the convolutions still resemble the random weights that both started from."""
    ours, theirs = ({name: t for name, t in G.synthesis.state_dict().items() if t.ndim == 4} for G in (A, B))
    if not ours or {name: t.shape for name, t in ours.items()} != {name: t.shape for name, t in theirs.items()}:
        return False
    a, b = (torch.cat([weights[name].flatten() for name in ours]) for weights in (ours, theirs))
    return F.cosine_similarity(a, b.to(a), dim=0).item() > _RELATED
