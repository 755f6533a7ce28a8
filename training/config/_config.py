"""The complete configuration of a run, which the trainer and everything around it read."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from dnnlib.errors import UserError
from stylegan.runs import Run
from training.config import sections

Keywords = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Constructors:
    """How to build each object of a run: its class under `class_name`, and the keywords for that class.

    These follow from the settings, except that a model file that is fine-tuned decides the networks' architecture.
    """

    training_set_kwargs: Keywords = field(default_factory=dict)
    data_loader_kwargs: Keywords = field(default_factory=dict)  # For PyTorch's `DataLoader`, so with no class.
    G_kwargs: Keywords = field(default_factory=dict)
    D_kwargs: Keywords = field(default_factory=dict)
    G_opt_kwargs: Keywords = field(default_factory=dict)
    D_opt_kwargs: Keywords = field(default_factory=dict)
    loss_kwargs: Keywords = field(default_factory=dict)
    augment_kwargs: Keywords | None = None


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings by section, and what planning has added to them."""

    start: sections.Start
    data: sections.Data
    networks: sections.Networks
    generator: sections.Generator
    discriminator: sections.Discriminator
    loss: sections.Loss
    methods: sections.Methods
    augmentation: sections.Augmentation
    optimizer: sections.Optimizer
    schedule: sections.Schedule
    reporting: sections.Reporting
    hardware: sections.Hardware

    constructors: Constructors
    run: Run = field(default_factory=lambda: Run("."))
    carry_on: bool = False  # Whether to resume from the run's checkpoint, if there is one.
    rank: int = 0

    @classmethod
    def of(cls, values: Mapping[str, Any], constructors: Constructors, **others: Any) -> Self:
        """Sort flat `values` into the sections. What they lack keeps its default."""
        parts = {
            name: section(**{f.name: values[f.name] for f in dataclasses.fields(section) if f.name in values})
            for name, section in _SECTIONS.items()
        }
        return cls(**parts, constructors=constructors, **others)

    def __post_init__(self) -> None:
        check_batch(self.schedule.batch, self.schedule.batch_gpu, self.hardware.gpus)

    def values(self) -> dict[str, Any]:
        """The fields of all sections."""
        return {name: value for section in _SECTIONS for name, value in vars(getattr(self, section)).items()}

    def with_values(self, **values: Any) -> Self:
        """A copy with other values for some fields of the sections."""
        return self.of(self.values() | values, self.constructors, run=self.run, carry_on=self.carry_on, rank=self.rank)

    @property
    def batch_per_rank(self) -> int:
        return self.schedule.batch // self.hardware.gpus


_SECTIONS: dict[str, Any] = {f.name: f.type for f in dataclasses.fields(Config) if f.type in vars(sections).values()}


def check_batch(batch: int, batch_gpu: int, gpus: int) -> None:
    if batch % gpus:
        raise UserError(f"--batch={batch} must be a multiple of --gpus={gpus}.")
    if batch // gpus % batch_gpu:
        raise UserError(
            f"--batch-gpu={batch_gpu} must divide {batch // gpus}, each device's share of --batch={batch}. "
            "Leave it out, and it is chosen for you."
        )
