"""Watching how a run is going: warnings, and the one thing that stops it."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dnnlib._shell import flag
from dnnlib.errors import UserError
from stylegan.tools.sampling import batch_size
from torch_utils import distributed, training_stats
from training.trainer import Trainer

_LEAKY_P = 0.8  # Karras et al. 2020, section 2.2: below this, augmentations are unlikely to show in the pictures.
# At 32 px, a collapsed run measured 0.09 to 0.18 from step 750 on. A sound one was as low until step 500, then rose.
_COLLAPSED, _WARM_UP_STEPS = 0.2, 750
_PATIENCE = 3
_SAMPLES, _SIDE = 32, 16
_MAX_SKIPS_IN_A_ROW = 8


class Diverged(UserError):
    """The state is not worth saving."""


class Alarm:
    """Goes off when something has held for a few ticks in a row, and not again until it has stopped holding."""

    def __init__(self) -> None:
        self.streak = 0

    def sounds(self, holds: bool) -> bool:
        self.streak = self.streak + 1 if holds else 0
        return self.streak == _PATIENCE


def variety(images: Tensor) -> float:
    """One minus the mean correlation between the edges of two images. One picture in many tints has none."""
    small = F.adaptive_avg_pool2d(images.cpu().float().clamp(-1, 1), min(_SIDE, images.shape[2]))
    edges = F.normalize(torch.cat([small.diff(dim=dim).flatten(1) for dim in (2, 3)], 1))
    return F.pdist(edges).square().mean().item() / 2


class Health:
    """Every rank has one, and all come to the same verdicts."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._leak, self._collapse = trainer, Alarm(), Alarm()
        dataset, random = trainer.dataset, np.random.default_rng(0)
        # Within one class, or its differences from the others would hide a collapse.
        candidates = random.choice(len(dataset), min(len(dataset), 4096), replace=False).tolist()
        self._label = dataset.get_label(candidates[0])
        alike = (i for i in candidates if not dataset.has_onehot_labels or dataset.get_label(i) @ self._label)
        chosen = list({dataset.get_details(index).raw_idx: index for index in alike}.values())[:_SAMPLES]
        self._real_variety = variety(torch.from_numpy(np.stack([dataset[index][0] for index in chosen])) / 127.5 - 1)
        self._z = torch.randn(len(chosen), trainer.G.z_dim, generator=torch.Generator().manual_seed(0))

    def review(self) -> list[str]:
        """Warnings for the tick that is ending."""
        trainer, warnings = self._trainer, []
        if skipped := {phase.name: count for phase in trainer.phases if (count := phase.skips.take_count())}:
            listed = ", ".join(f"{count} of {name}" for name, count in skipped.items())
            warnings.append(f"Warning: steps were skipped because their loss was not finite: {listed}.")
        if trainer.ada and self._leak.sounds(trainer.augment_p > _LEAKY_P):
            warnings.append(
                f"Warning: the augmentation's strength has stayed above {_LEAKY_P}, so turned or recoloured pictures "
                "may appear among the samples. The discriminator knows the data by heart: add pictures, use "
                "--mirror=1, raise --gamma or --target, or keep an earlier snapshot."
            )
        if self._real_variety > 0:
            diversity = training_stats.report0("Progress/diversity", self._diversity())
            if self._collapse.sounds(diversity < _COLLAPSED and trainer.iteration >= _WARM_UP_STEPS):
                warnings.append(
                    f"Warning: the samples have collapsed. They differ from each other by {diversity:.0%} of what real "
                    "pictures do. If that lasts, start again with a higher --gamma or with lower --glr and --dlr."
                )
        return warnings

    @torch.no_grad()
    def _diversity(self) -> float:
        trainer = self._trainer
        c = torch.from_numpy(self._label).to(trainer.device)
        parts = self._z.to(trainer.device).split(
            min(batch_size(trainer.G_ema, trainer.device), 4 * trainer.micro_batch)
        )
        with trainer.undisturbed():
            images = [trainer.G_ema(z, c.expand(len(z), -1), noise_mode="const").cpu() for z in parts]
        return variety(torch.cat(images)) / self._real_variety

    def is_sound(self, is_last_chance: bool) -> bool:
        """Whether the state is fit to be saved. Raises if there is no point in going on."""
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
