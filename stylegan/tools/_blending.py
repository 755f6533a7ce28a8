"""Blending the weights of two related generators (Pinkney and Adler 2020, "Resolution Dependent GAN Interpolation")."""

import copy
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dnnlib.errors import UserError
from dnnlib.notices import notify, some_of
from stylegan._protocol import Generator

# The cosine similarity of the weights above which networks count as related. For unrelated ones it is near 0.
_MIN_SIMILARITY = 0.1


def blend(A: Generator, B: Generator, *, from_resolution: int | None = None, share: float | None = None) -> Generator:
    """Blend the weights of two generators, one of which was fine-tuned from the other, or both from one model.

    Args:
        A: The first generator. It supplies every weight that is not blended.
        B: The second generator, with the same architecture.
        from_resolution: Blend only the layers of this resolution and higher, which make the finer detail. The mapping
            network and the classes are then those of `A`. By default all weights are blended.
        share: The proportion of `B` in the blended weights, from 0 to 1. The default is 1 with `from_resolution`, and
            0.5 without it.

    Returns:
        A new generator, in evaluation mode. `A` and `B` are not changed.
    """
    if share is None:
        share = 0.5 if from_resolution is None else 1
    if not 0 <= share <= 1:
        raise UserError(f"The share of the second model must be from 0 to 1, not {share}.")
    first, second = A.state_dict(), B.state_dict()
    _check_shapes(first, second, "synthesis.", "Blend a model with one that was fine-tuned from it at the same size.")
    if from_resolution is None:
        _check_shapes(first, second, "mapping.", "Blend from a resolution on, which keeps the first mapping network.")
    if not are_related(A, B):
        notify("Warning: these models' weights have nothing in common, so their blend will probably not work.")
    taken = list(first) if from_resolution is None else _tensors_from(A, from_resolution)
    result: Any = copy.deepcopy(A).requires_grad_(False).eval()
    result.load_state_dict(first | {name: _interpolated(first[name], second[name], share) for name in taken})
    if share > 0.5 and getattr(A, "value_range", None) != (window := getattr(B, "value_range", None)):
        result.value_range = window  # The last layer, now mostly that of B, determines the units of the output.
    return result


def _interpolated(a: Tensor, b: Tensor, share: float) -> Tensor:
    return torch.lerp(a, b.to(a), share) if a.is_floating_point() else a


def layer_resolutions(G: Generator) -> dict[str, int]:
    """Return the resolution of each block or layer of the synthesis network, by its name.

    For StyleGAN3, which oversamples its feature maps, it is the smallest that can represent the layer's cutoff
    frequency.
    """
    sides = {}
    for name, layer in G.synthesis.named_children():  # A fork may have other children, which have no resolution.
        if cutoff := getattr(layer, "out_cutoff", None) or getattr(layer, "bandwidth", None):
            sides[name] = 2 ** math.ceil(math.log2(2 * cutoff) - 1e-6)
        elif hasattr(layer, "resolution"):
            sides[name] = layer.resolution
    return sides


def _tensors_from(G: Generator, side: int) -> list[str]:
    """Return the names of the tensors in the layers of resolution `side` and higher."""
    resolutions = layer_resolutions(G)
    if side not in resolutions.values():
        choices = ", ".join(map(str, sorted(set(resolutions.values()))))
        raise UserError(f"These models have no layers of resolution {side}. Choose one of {choices}.")
    prefixes = tuple(f"synthesis.{name}." for name, resolution in resolutions.items() if resolution >= side)
    # This buffer of StyleGAN3 measures the output of the layer before, so it stays with that layer.
    input_statistics = f"{prefixes[0]}magnitude_ema"
    return [name for name in G.state_dict() if name.startswith(prefixes) and name != input_statistics]


def _check_shapes(first: dict[str, Tensor], second: dict[str, Tensor], prefix: str, way_out: str) -> None:
    a, b = ({(name, t.shape) for name, t in state.items() if name.startswith(prefix)} for state in (first, second))
    if differing := sorted({name for name, _ in a ^ b}):
        raise UserError(f"The two models have different architectures: they differ in {some_of(differing)}. {way_out}")


def are_related(A: Generator, B: Generator) -> bool:
    """Return whether the generators have a common ancestor, which leaves their convolution weights correlated."""
    first, second = ({name: t for name, t in G.synthesis.state_dict().items() if t.ndim == 4} for G in (A, B))
    if not first or {name: t.shape for name, t in first.items()} != {name: t.shape for name, t in second.items()}:
        return False
    a, b = (torch.cat([weights[name].flatten() for name in first]) for weights in (first, second))
    return F.cosine_similarity(a, b.to(a), dim=0).item() > _MIN_SIMILARITY
