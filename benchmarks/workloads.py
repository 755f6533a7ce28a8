"""What is timed. Networks and losses are built from the presets, as `train.py` builds them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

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
    gflop: float  # Per image, in the reference's convolutions less its resampling filters. Saved work raises a share.
    reference: tuple[float, float]  # Share, and peak MB.
    target: tuple[float, float]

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
        Workload("generate", "stylegan2", batch=4, gflop=29.8, reference=(0.14, 450), target=(0.65, 450 / 2)),
        Workload("generate", "stylegan3-t", batch=1, gflop=210.1, reference=(0.05, 960), target=(0.75, 960 / 3)),
        Workload("generate", "stylegan3-r", batch=1, gflop=89.0, reference=(0.012, 1720), target=(0.45, 1720 / 3)),
        Workload("train", "stylegan2", batch=16, gflop=12.8, reference=(0.18, 1180), target=(0.55, 1180 * 2 / 3)),
        Workload("train", "stylegan3-t", batch=4, gflop=55.5, reference=(0.042, 3730), target=(0.55, 3730 / 4)),
    )
}
