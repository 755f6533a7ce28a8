"""Moving averages of a network's weights, such as `G_ema`."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

if TYPE_CHECKING:
    from training.trainer import Trainer


class Average:
    """A part for `Trainer.add_part`. `network` is a frozen copy of `source` that follows it after every step.

    Args:
        source: The network that learns.
        half_life_kimg: After this many thousand images, old weights count half as much. In a timed run, it is at
            most a twentieth of the run.
        rampup: The half-life is at most this share of the images seen so far. 0 sets no limit.
    """

    def __init__(self, source: nn.Module, half_life_kimg: float, rampup: float = 0) -> None:
        self.source, self.half_life_kimg, self.rampup = source, half_life_kimg, rampup
        self.network: Any = copy.deepcopy(source).requires_grad_(False).eval()
        self._parameters = list(self.network.parameters()), list(source.parameters())

    def after_step(self, trainer: "Trainer") -> None:
        batch, half_life = trainer.config.schedule.batch, 1000 * trainer.clock.shortened(self.half_life_kimg, 0.05)
        if self.rampup:
            half_life = min(half_life, (trainer.nimg - batch) * self.rampup)
        get_ema_multi_avg_fn(0.5 ** (batch / half_life) if half_life else 0.0)(*self._parameters, None)
        # Buffers are copied. An average with no decay does that in one launch, but only for floats.
        pairs = list(zip(self.network.buffers(), self.source.buffers(), strict=True))
        if floats := [pair for pair in pairs if pair[0].is_floating_point()]:
            get_ema_multi_avg_fn(0.0)([average for average, _ in floats], [current for _, current in floats], None)
        for average, current in pairs:
            if not average.is_floating_point():
                average.copy_(current)

    def state_dict(self) -> dict[str, Any]:
        return self.network.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.network.load_state_dict(state)
