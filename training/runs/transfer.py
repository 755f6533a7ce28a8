"""Starting a run from the weights of a model file."""

import copy
from collections.abc import Mapping
from typing import Any

from torch import nn

from dnnlib.errors import UserError
from dnnlib.notices import some_of
from stylegan import adaptation
from stylegan._attributes import place_names
from stylegan._protocol import Generator
from stylegan.adaptation import imitation
from stylegan.formats._standard_twins import with_standard_twins
from stylegan.formats.assembly import skeleton
from stylegan.networks.arguments import arguments_of, is_standard
from stylegan.tools.sampling import can_move

DATA_SHAPE = ("img_resolution", "img_channels", "c_dim", "init_res")


def transfer_weights(snapshot: dict[str, Any], G: Generator, D: Any, G_ema: Generator) -> None:
    """Fill the networks from those in `snapshot`. If that has no discriminator, `D` stays as it is."""
    snapshot = with_standard_twins(snapshot)
    for key, network in {"G": G, "D": D, "G_ema": G_ema}.items():
        if snapshot[key] is not None:
            check_fit(snapshot[key], network, key)
            if key == "D" and place_names(G) and place_names(snapshot["G_ema"]):
                snapshot[key].class_names, D.class_names = place_names(snapshot["G_ema"]), place_names(G)
            adaptation.adapt(snapshot[key], network)
    if snapshot["D"] is None and has_tensors_for(D, snapshot.get("D_state")):
        D.load_state_dict(snapshot["D_state"])
    if imitation.is_needed(snapshot["G_ema"], G_ema):
        imitation.imitate(
            copy.deepcopy(snapshot["G_ema"]).requires_grad_(False).eval().to(G_ema.mapping.w_avg.device), G_ema
        )
        G.load_state_dict(G_ema.state_dict())


def has_tensors_for(network: nn.Module, state: Any) -> bool:
    def shapes(tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {name: getattr(tensor, "shape", None) for name, tensor in tensors.items()}

    return isinstance(state, Mapping) and shapes(state) == shapes(network.state_dict())


def check_fit(source: nn.Module | Generator, target: nn.Module | Generator, key: str) -> None:
    """Refuse any difference that the shape of the data does not explain. Those tensors would start from scratch."""
    twin = target
    if is_standard(source) and is_standard(target):
        twin = skeleton(type(target), (), arguments_of(target) | {name: getattr(source, name) for name in DATA_SHAPE})
    _, *differences = adaptation.compare(source, twin)
    if misfits := [name for names in differences for name in names]:
        raise UserError(
            f"Cannot start from this file: its {key} has another architecture than this run's, as {some_of(misfits)} "
            "show. Leave out the settings that shape the networks, and they are taken from the file."
        )


def learning_parameters(G: Generator, freeze_mapping: bool, freeze_layers: int) -> list[nn.Parameter]:
    """G's parameters that are not frozen. Layers that only serve frozen convolutions are frozen with them."""
    frozen = [G.mapping] if freeze_mapping else []
    if freeze_layers:
        stages = _stages(G)
        if freeze_layers >= len(stages):
            raise UserError(f"--freezeg={freeze_layers} leaves nothing to learn. Use at most {len(stages) - 1}.")
        frozen += stages[:freeze_layers]
    fixed = {parameter for part in frozen for parameter in part.parameters()}
    return [parameter for parameter in G.parameters() if parameter not in fixed]


def _stages(G: Generator) -> list[nn.Module]:
    """A module for each convolution. In StyleGAN2, a block's second convolution stands for the whole block."""
    parts = list(G.synthesis.children())
    if can_move(G):
        return [nn.ModuleList(parts[:2]), *parts[2:-1]]
    return [stage for block in parts for stage in ([block.conv0, block] if hasattr(block, "conv0") else [block])]
