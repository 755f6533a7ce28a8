"""Reads a bare `G.state_dict()`, as editing scripts save it. The architecture is inferred from names and shapes."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dnnlib.errors import InputError
from dnnlib.notices import notify_once, some_of
from stylegan.formats._architecture import generator_arguments
from stylegan.formats.assembly import assemble, not_standard
from stylegan.networks import stylegan2, stylegan3

_CONSTANT, _FREQUENCIES = "synthesis.b4.const", "synthesis.input.freqs"
# Mapping weights are stored divided by their learning-rate multiplier, so the usual 0.01 gives them a standard
# deviation of about 100.
_USUAL_STD = (75, 135)


def find(stored: Mapping[Any, Any]) -> dict[str, Tensor] | None:
    """Return the generator's tensors if `stored` is its state dict or contains one. An EMA copy is preferred."""
    found = {
        str(key): tensors for key, value in {"": stored, **stored}.items() if (tensors := _generator_tensors(value))
    }
    if len(found) > 1 and len(averaged := [key for key in found if "ema" in key.lower()]) == 1:
        return found[averaged[0]]
    if len(found) > 1:
        raise InputError(f"It holds several generators, as {some_of(list(found))}. Save the one that you want alone.")
    return next(iter(found.values()), None)


def _generator_tensors(state: Any) -> dict[str, Tensor] | None:
    if not isinstance(state, Mapping) or not all(isinstance(value, Tensor) for value in state.values()):
        return None
    # DistributedDataParallel and torch.compile put these before every name.
    tensors = {re.sub(r"^(module\.|_orig_mod\.)+", "", str(name)): value for name, value in state.items()}
    return tensors if _CONSTANT in tensors or _FREQUENCIES in tensors else None


def read(tensors: Mapping[str, Tensor], name: str) -> dict[str, Any]:
    """Return a snapshot that holds only this generator. `name` is used in messages."""
    is_alias_free = _FREQUENCIES in tensors
    cls = stylegan3.Generator if is_alias_free else stylegan2.Generator
    kwargs = generator_arguments(cls, tensors)
    G = assemble(cls, kwargs, tensors, optional=("resample_filter", "input.transform"))
    _check_mapping_rate(G)
    if is_alias_free:
        _check_filters(G, cls, kwargs)
    notify_once(
        f"Note: {name} is a bare state dict, which does not record "
        f"{'the height of the images or ' * is_alias_free}the clamp. It is read as NVIDIA's default, with "
        f"{'square images, ' * is_alias_free}conv_clamp=256, and a mapping lr_multiplier of 0.01."
    )
    return {"G_ema": G}


def _check_mapping_rate(G: Any) -> None:
    least, most = _USUAL_STD
    weights = [getattr(G.mapping, f"fc{index}").weight.flatten() for index in range(G.mapping.num_layers)]
    if not least < (std := torch.cat(weights).std().item()) < most:
        raise InputError(
            f"It is a bare state dict whose mapping weights have a standard deviation of {std:.3g}, not about 100. "
            "So the network was built with another lr_multiplier, which the file does not record. Use a whole "
            "snapshot, or build the Generator in Python and call load_state_dict."
        )


def _check_filters(G: nn.Module, cls: type, kwargs: Mapping[str, Any]) -> None:
    """Refuse filters other than the standard ones. They imply other cutoffs, and so other sampling rates."""
    with torch.random.fork_rng(devices=[]):
        designed = dict(cls(**kwargs).named_buffers())
    for name, stored in G.named_buffers():
        if name.endswith("_filter") and not torch.allclose(stored, designed[name], atol=1e-3):
            raise not_standard(cls, f"has a {name} that was designed for other frequencies")
