"""From the state of the page's controls to its pictures."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from dnnlib.errors import UserError
from stylegan import _attributes
from stylegan._protocol import Generator
from stylegan.tools import inspection
from stylegan.tools.directions import Edit, edit_offset
from stylegan.tools.mixing import mixed, style_rows
from stylegan.tools.sampling import can_move, map_seeds, synthesize
from stylegan_cli.explorer.shelf import Model

IMAGE = "(the image)"


@dataclass(frozen=True, kw_only=True)
class Controls:
    """Each field is the value of the control of that name."""

    seed: int | None
    class_idx: str | None  # Its number, or attributes as for `--class`.
    psi: float
    cutoff: int
    noise: str
    noise_seed: int | None
    mix_seed: int | None
    mix_styles: list[int]
    method: str
    direction: int
    amount: float
    edit_styles: list[int]
    x: float
    y: float
    angle: float
    layer: str
    channel: int | None
    three_channels: bool
    gain: float
    normalise: bool


class Drawing(NamedTuple):
    ws: Tensor
    picture: np.ndarray
    activations: np.ndarray
    spectrum: np.ndarray
    summary: str


def picture_of(model: Model, controls: Controls, projected: Tensor | None = None) -> tuple[Tensor, np.ndarray]:
    """The w and its picture. A `projected` w takes the place of the seed."""
    G, ws = model.G, _styles(model, controls, projected)
    options: dict[str, Any] = {"translate": (controls.x, controls.y), "rotate": controls.angle} if can_move(G) else {}
    is_seeded = controls.noise == "random"  # It is the noise that `generate --noise-seed` gives.
    options |= {"noise_seed": _seed(controls.noise_seed)} if is_seeded else {"noise_mode": controls.noise}
    return ws, next(synthesize(G, ws, **options))


def draw(model: Model, controls: Controls, projected: Tensor | None = None) -> Drawing:
    """The picture, and what the chosen layer puts out on the way."""
    with inspection.watching(model.G, controls.layer) as outputs:
        ws, picture = picture_of(model, controls, projected)
    planes = outputs.get(controls.layer, ws.new_tensor(picture).permute(2, 0, 1) / 127.5 - 1)
    count = 3 if controls.three_channels and len(planes) >= 3 else 1
    first = min(max(controls.channel or 0, 0), len(planes) - count)
    shown = inspection.show_channels(planes[first : first + count], controls.gain, controls.normalise)
    summary = f"{inspection.describe_activations(planes)}. Showing from channel {first}."
    return Drawing(ws, picture, shown, inspection.show_spectrum(planes), summary)


def chosen_label(G: Generator, choice: str | None) -> int | str | None:
    if attributes := _attributes.vector_attributes(G):
        return choice or _attributes.example(attributes)
    return int(choice) if choice and choice.isdecimal() and G.c_dim else 0 if G.c_dim else None


def layer_names(model: Model) -> list[str]:
    with inspection.watching(model.G, IMAGE) as outputs:
        next(synthesize(model.G, map_seeds(model.G, [0], class_idx=chosen_label(model.G, None))))
    return [IMAGE, *outputs]


def _styles(model: Model, controls: Controls, projected: Tensor | None) -> Tensor:
    G = model.G
    seeds, class_idx = [_seed(controls.seed), _seed(controls.mix_seed)], chosen_label(G, controls.class_idx)
    ws, donor = map_seeds(G, seeds, controls.psi, class_idx, int(controls.cutoff)).split(1)
    ws = mixed(ws if projected is None else projected.to(ws), donor, style_rows(G, controls.mix_styles))
    edit = Edit(controls.method, int(controls.direction), controls.amount, controls.edit_styles)
    return ws + edit_offset(G, [edit], model.directions).to(ws) if controls.amount else ws


def _seed(value: int | None) -> int:
    if value is None or not 0 <= value < 2**32:
        raise UserError(f"A seed is a whole number from 0 to {2**32 - 1}.")
    return int(value)
