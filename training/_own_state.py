"""The trainer's own state, as parts: its counters, and what its networks and its loss have measured so far."""

import functools
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from torch import Tensor

from training._parts import Accessors
from training.players import _OptimizerState

if TYPE_CHECKING:
    from training.trainer import Trainer


def add_own_parts(trainer: "Trainer") -> None:
    """Call this after adding the players: parts are loaded in order, and these adjust what the players loaded."""

    def add(
        name: str, getter: Callable[["Trainer"], Any], setter: Callable[..., None], is_shared: bool = False
    ) -> None:
        part = Accessors(functools.partial(getter, trainer), functools.partial(setter, trainer))
        trainer.add_part(name, part, is_shared=is_shared)

    add("iteration", attrgetter("iteration"), functools.partial(_load_count, "iteration"), True)
    add("nimg", attrgetter("nimg"), functools.partial(_load_count, "nimg"), True)
    config = trainer.config
    if config.schedule.minutes or config.methods.follow_the_clock:
        trainer.parts.add("clock", trainer.clock, is_shared=True, is_optional=True)
    add("rounds", _accumulation_steps, _rescale_optimizers, True)
    add("buffers", _running_buffers, _load_buffers)
    add("pl_mean", _path_length, _load_path_length)
    add("micro_batch", attrgetter("micro_batch"), _load_micro_batch)


def _load_count(name: str, trainer: "Trainer", count: int) -> None:
    setattr(trainer, name, count)


def _accumulation_steps(trainer: "Trainer") -> int:
    return trainer.config.batch_per_rank // trainer.config.schedule.batch_gpu


def _rescale_optimizers(trainer: "Trainer", before: int) -> None:
    """Accumulated gradients are summed, so a new number of accumulation steps changes the scale of Adam's moments."""
    for part in trainer.parts.values():
        if isinstance(part, _OptimizerState):
            part.rescale(_accumulation_steps(trainer) / before)


def _running_buffers(trainer: "Trainer") -> dict[str, Tensor]:
    """The buffers that may change. A user's network could update any, so only our constant ones are left out."""
    buffers = (item for player in trainer.players.values() for item in player.network.named_buffers(player.name))
    return {name: buffer for name, buffer in buffers if not name.endswith(("noise_const", "_filter"))}


def _load_buffers(trainer: "Trainer", state: Mapping[str, Tensor]) -> None:
    for name, buffer in _running_buffers(trainer).items():
        buffer.copy_(state[name])


def _path_length(trainer: "Trainer") -> Tensor | None:
    return getattr(trainer.loss, "pl_mean", None)


def _load_path_length(trainer: "Trainer", mean: Tensor | None) -> None:
    if mean is not None:
        trainer.loss.pl_mean = mean.to(trainer.device, copy=True)


def _load_micro_batch(trainer: "Trainer", size: int) -> None:
    """Keep the size that was fitted when the run began, since another size would draw other random numbers."""
    if trainer.config.schedule.fit_batch_gpu:
        trainer.micro_batch = min(size, trainer.config.batch_per_rank)
