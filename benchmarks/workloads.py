"""What is timed. Networks and losses are built from the presets, as `train.py` builds them.

This module also runs against older commits, so it uses only what every release has.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks.measure import best_time, peak_mb
from benchmarks.turns import Costs, serve
from dnnlib.names import construct_class_by_name
from stylegan.data.dataset import Dataset
from training.config.translation import options_for_shape
from training.phases import Phase
from training.trainer import Trainer

Part = tuple[Callable[[], object], float]
"""Something to run, and how often it runs per batch."""


def generator(preset: str, resolution: int = 256, cbase: int = 16384) -> Any:
    options = options_for_shape(resolution, cfg=preset, batch=4, cbase=cbase, cmax=512)
    G = construct_class_by_name(**options.G_kwargs, c_dim=0, img_resolution=resolution, img_channels=3)
    return G.requires_grad_(False).eval()


@dataclass(frozen=True)
class Workload:
    task: str
    preset: str
    batch: int
    target: float  # Times the speed of the released commit.

    @property
    def name(self) -> str:
        return f"{self.task}-{self.preset}"

    def parts(self) -> list[Part]:
        z, c = torch.randn(self.batch, 512), torch.zeros(self.batch, 0)
        if self.task == "generate":
            G = generator(self.preset)
            return [(lambda: G(z, None, noise_mode="const"), 1)]

        options = options_for_shape(64, cfg=self.preset, aug="fixed", p=0.5, batch=self.batch, cbase=4096, cmax=128)
        trainer = Trainer(options, Dataset("shapes only", [1, 3, 64, 64]), torch.device("cpu"))
        reals = torch.rand(self.batch, 3, 64, 64) * 2 - 1

        def gradients(phase: Phase) -> None:
            with phase.learning():
                trainer.loss.accumulate_gradients(phase.name, reals, c, z, c, phase.interval, 0)

        return [(functools.partial(gradients, phase), 1 / phase.interval) for phase in trainer.phases]


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("generate", "stylegan2", batch=4, target=1.6),
        Workload("generate", "stylegan3-t", batch=1, target=1.4),
        Workload("generate", "stylegan3-r", batch=1, target=1.7),
        Workload("train", "stylegan2", batch=16, target=1.6),
        Workload("train", "stylegan3-t", batch=4, target=1.5),
    )
}


def costs(name: str) -> Iterator[dict[str, float]]:
    """Runs a workload again and again, and gives each part's seconds per image and the peak MB above the imports."""
    before, workload = peak_mb(), WORKLOADS[name]
    parts = workload.parts()
    while True:
        seconds = [weight * best_time(function, 1) / workload.batch for function, weight in parts]
        yield {f"part {index}": time for index, time in enumerate(seconds)} | {"mb": peak_mb() - before}


def seconds_per_image(turns: Costs) -> float:
    """Each part counts with its best turn, which other work on the machine has disturbed least."""
    return sum(min(turn[key] for turn in turns) for key in turns[0] if key != "mb")


if __name__ == "__main__":
    serve(costs)
