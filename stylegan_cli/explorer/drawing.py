"""Generating the image, and a layer's activations, from the values of the controls."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stylegan import _attributes
from stylegan._protocol import Generator
from stylegan.tools import inspection
from stylegan.tools.directions import Edit, edit_offset
from stylegan.tools.mixing import mixed, style_rows
from stylegan.tools.sampling import can_move, map_seeds, synthesize
from stylegan_cli.explorer.models import Model

IMAGE = "(the image)"


@dataclass(frozen=True, kw_only=True)
class Controls:
    """Validated values of the controls. Each field has the name of its control."""

    seed: int
    class_idx: str | None  # The class's index, or attributes as for `--class`.
    psi: float
    cutoff: int
    noise: str
    noise_seed: int
    mix_seed: int
    mix_styles: list[int]
    method: str
    direction: int
    amount: float
    edit_styles: list[int]
    x: float
    y: float
    angle: float
    layer: str
    channel: int
    three_channels: bool
    gain: float
    normalise: bool


class LayerDisplay(NamedTuple):
    activations: np.ndarray
    spectrum: np.ndarray
    summary: str


def w_of(model: Model, controls: Controls, projected: Tensor | None = None) -> Tensor:
    """Return the w after truncation, style mixing and editing. A `projected` w replaces that of the seed."""
    G = model.G
    seeds, class_idx = [controls.seed, controls.mix_seed], chosen_label(G, controls.class_idx)
    ws, donor = map_seeds(G, seeds, controls.psi, class_idx, int(controls.cutoff)).split(1)
    ws = mixed(ws if projected is None else projected.to(ws), donor, style_rows(G, controls.mix_styles))
    edit = Edit(controls.method, int(controls.direction), controls.amount, controls.edit_styles)
    return ws + edit_offset(G, [edit], model.directions).to(ws) if controls.amount else ws


def picture_of(model: Model, controls: Controls, projected: Tensor | None = None) -> np.ndarray:
    """Return the image of `w_of`, with the chosen noise, translation and rotation."""
    G = model.G
    options: dict[str, Any] = {"translate": (controls.x, controls.y), "rotate": controls.angle} if can_move(G) else {}
    is_seeded = controls.noise == "random"  # This is the noise that `generate --noise-seed` gives.
    options |= {"noise_seed": controls.noise_seed} if is_seeded else {"noise_mode": controls.noise}
    return next(synthesize(G, w_of(model, controls, projected), **options))


def display_layer(model: Model, controls: Controls, projected: Tensor | None = None) -> LayerDisplay:
    """Generate the image, and show the output of the chosen layer."""
    with inspection.watching(model.G, controls.layer) as outputs:
        picture = picture_of(model, controls, projected)
    planes = outputs.get(controls.layer, torch.tensor(picture).permute(2, 0, 1) / 127.5 - 1)
    count = 3 if controls.three_channels and len(planes) >= 3 else 1
    first = min(max(controls.channel, 0), len(planes) - count)
    shown = inspection.show_channels(planes[first : first + count], controls.gain, controls.normalise)
    summary = f"{inspection.describe_activations(planes)}. Showing from channel {first}."
    return LayerDisplay(shown, inspection.show_spectrum(planes), summary)


def chosen_label(G: Generator, choice: str | None) -> int | str | None:
    """Convert the value of the class dropdown to a `class_idx`. An empty one gives the first class or an example."""
    if attributes := _attributes.vector_attributes(G):
        return choice or _attributes.example(attributes)
    return int(choice) if choice and choice.isdecimal() and G.c_dim else 0 if G.c_dim else None


def layer_names(model: Model) -> list[str]:
    with inspection.watching(model.G, IMAGE) as outputs:
        next(synthesize(model.G, map_seeds(model.G, [0], class_idx=chosen_label(model.G, None))))
    return [IMAGE, *outputs]
