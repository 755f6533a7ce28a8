"""What is timed. Networks and losses are built from the presets, as `train.py` builds them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch

from stylegan.data.dataset import Dataset
from training.config.translation import options_for_shape
from training.phases import Phase
from training.trainer import Trainer, build_networks

Part = tuple[Callable[[], object], float]
"""Something to run, and how often it runs per batch."""


@dataclass(frozen=True)
class Workload:
    task: str
    preset: str
    batch: int
    gflop: float  # Per image, in the reference's convolutions less its resampling filters. Saved work raises a share.
    reference_share: float
    target_share: float | None = None

    @property
    def name(self) -> str:
        return f"{self.task}-{self.preset}"

    def parts(self) -> list[Part]:
        resolution, cbase, cmax = (256, 16384, 512) if self.task == "generate" else (64, 4096, 128)
        sizes = {"batch": self.batch, "cbase": cbase, "cmax": cmax}
        options = options_for_shape(resolution, cfg=self.preset, aug="fixed", p=0.5, **sizes)
        dataset = Dataset("shapes only", [1, 3, resolution, resolution])
        z, c = torch.randn(self.batch, 512), torch.zeros(self.batch, 0)
        if self.task == "generate":
            G = build_networks(options, dataset)[0].requires_grad_(False).eval()
            return [(lambda: G(z, None, noise_mode="const"), 1)]

        trainer = Trainer(options, dataset, torch.device("cpu"))
        reals = torch.rand(self.batch, 3, resolution, resolution) * 2 - 1

        def gradients(phase: Phase) -> None:
            with phase.learning():
                trainer.loss.accumulate_gradients(phase.name, reals, c, z, c, phase.interval, 0)

        return [(functools.partial(gradients, phase), 1 / phase.interval) for phase in trainer.phases]


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("generate", "stylegan2", batch=4, gflop=29.8, reference_share=0.14),
        Workload("generate", "stylegan3-t", batch=1, gflop=210.1, reference_share=0.05, target_share=0.5),
        Workload("generate", "stylegan3-r", batch=1, gflop=89.0, reference_share=0.012),
        Workload("train", "stylegan2", batch=16, gflop=12.8, reference_share=0.18),
        Workload("train", "stylegan3-t", batch=4, gflop=55.5, reference_share=0.042),
    )
}
