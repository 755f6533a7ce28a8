"""`--critic`: judging images by the features of a frozen, pretrained network."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan.augment.diffaugment import diffaugment
from stylegan.perception._backbones import load_backbone
from torch_utils.training_stats import report
from training.losses import Batch, LossPhase, LossTerm
from training.losses._handover import Handover
from training.methods._examples import examples_of
from training.methods._heads import Head
from training.methods._moments import MomentMatch, moments_of

if TYPE_CHECKING:
    from training.trainer import Trainer

PLAYER = "critic"

_HEAD_RATE = 0.002
_THUMBNAIL_SIDE, _THUMBNAIL_WEIGHT = 8, 0.3
_EXAMPLES, _LEAST_VIEWS = 800, 400  # For the real moments. With augmentation, a small set is used repeatedly.


class FeatureCritic(LossTerm):
    """The generator matches the moments of the real features, and has to fool small heads that judge the features.

    The backbone is the costly part. It sees each generated image once, in G's phase, which leaves the features for
    the heads' own phase.
    """

    supports_cuda_graphs = True

    def setup(self, trainer: "Trainer") -> None:
        self._settings, self._backbone = (
            trainer.config.methods,
            load_backbone(trainer.config.methods.critic, trainer.device),
        )
        self._handover, self._has_real_moments = Handover(trainer.config.batch_per_rank), False
        with torch.no_grad():
            maps = self._maps(torch.zeros(1, *trainer.image_shape, device=trainer.device))
        self._matches: Any = nn.ModuleList(MomentMatch(one.shape[1]) for one in maps).to(trainer.device)
        heads = nn.ModuleList(Head(one.shape[1:], trainer.dataset.label_dim) for one in maps[:-1])
        self._heads = trainer.add_player(PLAYER, heads, class_name="torch.optim.Adam", lr=_HEAD_RATE, betas=(0.0, 0.99))
        (self._phase,) = trainer.players[PLAYER].phases

    def before_step(self, trainer: "Trainer") -> None:
        is_generator_learning = trainer.players["G"].phases[0].is_active
        if is_generator_learning and not self._has_real_moments:
            self._measure_real_moments(trainer)
        start = self._settings.fit_first + (1 - self._settings.fit_first) * self._settings.critic_warmup
        has_begun = trainer.clock.furthest >= start or not self._settings.moment_weight
        self._phase.is_active = is_generator_learning and has_begun

    def compute(self, phase: LossPhase, batch: Batch) -> Tensor | None:
        if phase.player == "G" and phase.main:
            return self._settings.critic_weight * self._generator_loss(batch)
        return self._heads_loss(batch) if phase.player == PLAYER else None

    def state_dict(self) -> dict[str, Any]:
        return {"is_aimed": self._has_real_moments, "moments": self._matches.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._has_real_moments = state["is_aimed"]
        self._matches.load_state_dict(state["moments"])

    def _generator_loss(self, batch: Batch) -> Tensor:
        maps, weights = self._maps(batch.fakes), (*self._backbone.moment_weights, _THUMBNAIL_WEIGHT)
        mismatch: Any = sum(
            weight * match(one) for weight, match, one in zip(weights, self._matches, maps, strict=True)
        )
        loss = self._settings.moment_weight * report("Loss/G/moments", mismatch)
        if not self._phase.is_active:
            return loss
        features = self._for_heads(maps)
        for name, values in (*enumerate(features), ("labels", batch.gen_c)):
            self._handover.put(str(name), batch._rows, values)
        return loss - self._logits(features, batch.gen_c).mean()

    def _heads_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            real = self._for_heads(self._maps(batch.real_img))
        *fake, fake_c = (self._handover.get(str(name), batch._rows) for name in (*range(len(real)), "labels"))
        with nn.utils.parametrize.cached():
            on_reals, on_fakes = self._logits(real, batch.real_c), self._logits(fake, fake_c)
        report("Loss/critic/real", on_reals.mean(1))
        report("Loss/critic/fake", on_fakes.mean(1))
        return report("Loss/critic/loss", F.relu(1 - on_reals).mean(1) + F.relu(1 + on_fakes).mean(1))

    def _logits(self, features: list[Tensor], c: Tensor) -> Tensor:
        return torch.cat([head(one, c) for head, one in zip(self._heads, features, strict=True)], dim=1)

    def _for_heads(self, maps: list[Tensor]) -> list[Tensor]:
        return [match.standardized(one) for match, one in zip(self._matches, maps[:-1], strict=False)]

    def _maps(self, images: Tensor) -> list[Tensor]:
        """The backbone's maps, and last the 3x3 patches of a thumbnail, which hold the colours and their layout."""
        images = diffaugment(images, self._settings.critic_augment)
        thumbnail = F.avg_pool2d(images, max(min(images.shape[2:]) // _THUMBNAIL_SIDE, 1))
        return [*self._backbone(_as_rgb(images)), F.unfold(thumbnail, 3)[..., None]]

    @torch.no_grad()
    def _measure_real_moments(self, trainer: "Trainer") -> None:
        pixels, _ = examples_of(trainer.dataset, _EXAMPLES)
        passes = -(-_LEAST_VIEWS // len(pixels)) if self._settings.critic_augment else 1
        totals: list[list[Any]] = [[0, 0] for _ in self._matches]
        for part in pixels.split(2 * trainer.micro_batch) * passes:
            for total, maps in zip(totals, self._maps(part.to(trainer.device) / 127.5 - 1), strict=True):
                for order, moment in enumerate(moments_of(maps)):
                    total[order] += moment * (len(part) / len(pixels) / passes)
        for match, total in zip(self._matches, totals, strict=True):
            match.set_target(*total)
        self._has_real_moments = True


def _as_rgb(images: Tensor) -> Tensor:
    """A transparent image is put over a random colour. Over a fixed one, paint could pass for transparency."""
    if images.shape[1] != 4:
        return images.expand(-1, 3, -1, -1)
    background = 2 * torch.rand(len(images), 3, 1, 1, device=images.device) - 1
    return background + (images[:, 3:] + 1) / 2 * (images[:, :3] - background)
