"""The networks that learn. Each is a player, with an optimiser and phases of its own."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from dnnlib.names import construct_class_by_name, import_from_working_directory
from stylegan._protocol import FROM_DATA
from stylegan._shapes import ImageShape, network_keywords
from stylegan.data.dataset import Dataset
from training.config._config import Config, Keywords
from training.config._own_code import name_of
from training.config.options import TrainingOptions
from training.config.translation import _as_config
from training.phases import Phase

_MOMENT_POWERS = {"exp_avg": 1, "exp_avg_sq": 2}


@dataclass(frozen=True)
class Player:
    """A network that learns, with its optimiser and the phases that step it."""

    name: str
    network: nn.Module
    optimizer: torch.optim.Optimizer
    phases: list[Phase]


class _OptimizerState:
    """An optimiser's state without its settings, so that a run can be resumed with other rates."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizer = optimizer

    def state_dict(self) -> dict[Any, Any]:
        return self._optimizer.state_dict()["state"]

    def load_state_dict(self, state: dict[Any, Any]) -> None:
        moments = copy.deepcopy(state)  # The optimiser would keep these tensors, and change them.
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})

    def rescale(self, growth: float) -> None:
        """Adjust the moments to gradients that are `growth` times as large from now on."""
        for kept in self._optimizer.state.values():
            for key in kept.keys() & _MOMENT_POWERS.keys():
                kept[key].mul_(growth ** _MOMENT_POWERS[key])


def build_networks(options: Config | TrainingOptions, dataset: Dataset) -> tuple[Any, Any]:
    """A fresh G and D for this dataset."""
    constructors = _as_config(options).constructors
    G, D = (_build(keywords, dataset) for keywords in (constructors.G_kwargs, constructors.D_kwargs))
    for name in FROM_DATA:
        if value := getattr(dataset, name, None):
            setattr(G, name, value)
    return G, D


def _build(keywords: Keywords, dataset: Dataset) -> Any:
    if not name_of(keywords["class_name"]).startswith("training."):
        import_from_working_directory()
    shapes = network_keywords(ImageShape(*dataset.image_shape), keywords.get("init_res"))
    return construct_class_by_name(**{**keywords, **shapes, "c_dim": dataset.label_dim})
