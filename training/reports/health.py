"""Health checks during a run. They warn of collapse and leaking augmentation, and stop a run that has diverged."""

import collections
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dnnlib._shell import flag
from dnnlib.errors import UserError
from stylegan.tools.sampling import batch_size
from torch_utils import distributed, training_stats
from training.reports._coverage import coverage, groups_of, leaks, thumbnails
from training.trainer import Trainer

_LEAKY_P = 0.8  # Karras et al. 2020, section 2.2: below this, augmentations are unlikely to show in the images.
# At 32 px, a collapsed run measured 0.09 to 0.18 from step 750 on. A healthy one was as low until step 500, then rose.
_COLLAPSED, _WARM_UP_STEPS = 0.2, 750
# Healthy generators cover 0.45 to 0.75 of the data, and those with a few modes 0.1 to 0.2. A leak into half the samples
# measures 0.3 to 0.5, and healthy generators stay below 0.2.
_POOR_COVERAGE, _LEAKED = 0.25, 0.2
_STEPS_BETWEEN_COMPARISONS, _CLASSES_AT_A_TIME = 100, 4
_PATIENCE = 3
_SAMPLES, _SIDE = 32, 16
_MAX_SKIPS_IN_A_ROW = 8


class Diverged(UserError):
    """The losses or weights are no longer finite, so the state is not worth saving."""


class Alarm:
    """Goes off when something has held for a few ticks in a row, and not again until it has stopped holding."""

    def __init__(self) -> None:
        self.streak = 0

    def sounds(self, holds: bool) -> bool:
        self.streak = self.streak + 1 if holds else 0
        return self.streak == _PATIENCE


def variety(images: Tensor) -> float:
    """One minus the mean correlation between the edges of two images. One image in many tints has none."""
    small = F.adaptive_avg_pool2d(images.cpu().float().clamp(-1, 1), min(_SIDE, images.shape[2]))
    edges = F.normalize(torch.cat([small.diff(dim=dim).flatten(1) for dim in (2, 3)], 1))
    return F.pdist(edges).square().mean().item() / 2


class Health:
    """The health checks of a run. Every rank runs them, and all reach the same verdicts."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._leak, self._collapse = trainer, Alarm(), Alarm()
        dataset, random = trainer.dataset, np.random.default_rng(0)
        # Variety is measured within one class, since the differences between classes would hide a collapse.
        candidates = random.choice(len(dataset), min(len(dataset), 4096), replace=False).tolist()
        self._label = dataset.get_label(candidates[0])
        alike = (i for i in candidates if not dataset.has_onehot_labels or dataset.get_label(i) @ self._label)
        chosen = list({dataset.get_details(index).raw_idx: index for index in alike}.values())[:_SAMPLES]
        self._real_variety = variety(torch.from_numpy(np.stack([dataset[index][0] for index in chosen])) / 127.5 - 1)
        self._z = torch.randn(len(chosen), trainer.G.z_dim, generator=torch.Generator().manual_seed(0))
        self._groups, self._compared_at = collections.deque(groups_of(dataset)), trainer.iteration
        self._alarms: dict[tuple[str, str | None], Alarm] = collections.defaultdict(Alarm)

    def review(self) -> list[str]:
        """Warnings for the tick that is ending."""
        trainer, warnings = self._trainer, []
        if skipped := {phase.name: count for phase in trainer.phases if (count := phase.skips.take_count())}:
            listed = ", ".join(f"{count} of {name}" for name, count in skipped.items())
            warnings.append(f"Warning: steps were skipped because their loss was not finite: {listed}.")
        if trainer.ada and self._leak.sounds(trainer.augment_p > _LEAKY_P):
            warnings.append(
                f"Warning: the augmentation probability has stayed above {_LEAKY_P}, so rotated or recoloured images "
                "may appear among the samples. The discriminator has memorised the data: add images, use "
                "--mirror=1, raise --gamma or --target, or keep an earlier snapshot."
            )
        if self._real_variety > 0:
            diversity = training_stats.report0("Progress/diversity", self._diversity())
            if self._collapse.sounds(diversity < _COLLAPSED and trainer.iteration >= _WARM_UP_STEPS):
                warnings.append(
                    f"Warning: the samples have collapsed. They differ from each other by {diversity:.0%} of what real "
                    "images do. If that lasts, start again with a higher --gamma or with lower --glr and --dlr."
                )
        if trainer.iteration >= self._compared_at + _STEPS_BETWEEN_COMPARISONS:
            self._compared_at = trainer.iteration
            warnings += self._compare_with_the_data()
        return warnings

    def _compare_with_the_data(self) -> list[str]:
        """Warn of poor coverage and of leaks. If there are many classes, each call checks the next few."""
        trainer, warnings, neglected = self._trainer, [], []
        is_settled = trainer.iteration >= _WARM_UP_STEPS
        is_augmented = trainer.augment_p > 0 or trainer.config.augmentation.diffaugment
        leaked = collections.defaultdict(list)
        for _ in range(min(len(self._groups), _CLASSES_AT_A_TIME)):
            self._groups.rotate(-1)
            name, real, labels = self._groups[-1]
            z = torch.randn(len(real), trainer.G.z_dim, generator=torch.Generator().manual_seed(0))
            generated = self._samples(z, labels, thumbnails)
            covered = training_stats.report0("Progress/coverage", coverage(real, generated))
            if name is not None:
                training_stats.report0(f"Progress/coverage/{int(labels[0].argmax())}", covered)
            if self._alarms["coverage", name].sounds(is_settled and covered < _POOR_COVERAGE):
                neglected.append(f"{covered:.0%} of the {'pictures' if name is None else f'class {name!r}'}")
            for kind, share in leaks(real, generated).items():
                leaked[kind].append(share)
        if neglected:
            remedy = "--phase-in-labels=1 or --anchor=4" if trainer.dataset.has_labels else "--anchor=4"
            warnings.append(
                f"Warning: the samples cover only {' and '.join(neglected)}, where a healthy generator covers half or "
                f"more. It may be repeating a few images. If that lasts, start again with {remedy}."
            )
        for kind, shares in leaked.items():
            if self._alarms[kind, None].sounds(bool(is_settled and is_augmented and np.mean(shares) > _LEAKED)):
                warnings.append(
                    f"Warning: about {np.mean(shares):.0%} of the samples look {kind}, so the augmentation has "
                    "probably leaked into them. Go back to an earlier snapshot, and use --aug=fixed --p=0.5 or a "
                    "smaller --augpipe."
                )
        return warnings

    def _diversity(self) -> float:
        labels = torch.from_numpy(self._label).expand(len(self._z), -1)
        return variety(self._samples(self._z, labels, Tensor.cpu)) / self._real_variety

    @torch.no_grad()
    def _samples(self, z: Tensor, c: Tensor, shrink: Callable[[Tensor], Tensor]) -> Tensor:
        trainer = self._trainer
        count = min(batch_size(trainer.G_ema, trainer.device), 4 * trainer.micro_batch)
        parts = zip(z.to(trainer.device).split(count), c.to(trainer.device).split(count), strict=True)
        with trainer.undisturbed():
            return torch.cat([shrink(trainer.G_ema(*part, noise_mode="const")) for part in parts])

    def is_sound(self, is_last_chance: bool) -> bool:
        """Whether the state is fit to be saved. Raises `Diverged` if there is no point in continuing."""
        trainer = self._trainer
        tensors = [
            *trainer.G.buffers(),
            *(p for player in trainer.players.values() for p in player.network.parameters()),
        ]
        is_finite = bool(torch.stack([tensor.isfinite().all() for tensor in tensors]).all())
        own = max(phase.skips.in_a_row() for phase in trainer.phases) if is_finite else _MAX_SKIPS_IN_A_ROW
        in_a_row = distributed.largest(own, "the ranks' health")
        if in_a_row >= (2 if is_last_chance else _MAX_SKIPS_IN_A_ROW):
            raise Diverged(
                f"Stopped at {trainer.nimg / 1000:.1f} kimg, because the losses or weights are no longer finite. That "
                f"state was not saved. {flag('resume', trainer.config.run)} goes back to the last good checkpoint: "
                "add lower --glr and --dlr, a higher --gamma, or --precision=fp32."
            )
        return in_a_row < 2
