"""`--fit-first` and `--anchor`: teaching the generator to draw the training pictures, with no critic at all.

Every picture is given a direction in the first coordinates of z, and owns the latents that are nearer to that direction
than to any other. So each random latent has a picture to be compared with, and no picture can be forgotten.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dnnlib.notices import notify
from torch_utils.training_stats import report
from training._muon import Muon
from training.losses import Batch, LossPhase, LossTerm
from training.methods._examples import examples_of
from training.methods._placement import place
from training.phases import Phase, Skips, Stopwatch, set_rate
from training.players import _Moments

if TYPE_CHECKING:
    from training.trainer import Trainer

_MOST_PICTURES, _MOST_DIMENSIONS = 2048, 16
_MOMENTUM, _WARM_UP_STEPS = 0.9, 20
_SNAP_FROM, _SNAP_LATENTS = 0.4, 512  # The share of the stage after which `fit_snap` applies, and its batch.
_HEAD_START = 40  # Steps in which D learns alone, since a fresh one would undo the fitting.
_ANCHOR_SIDE = 8


class Fitting(LossTerm):
    """The opening stage has a phase and an optimiser of its own. As a term, this is the anchor that follows it."""

    supports_cuda_graphs = True

    def setup(self, trainer: "Trainer") -> None:
        self._settings, self._G, device = trainer.config.methods, trainer.G, trainer.device
        pixels, labels = examples_of(trainer.dataset, _MOST_PICTURES)
        groups = labels.argmax(1) if trainer.dataset.has_onehot_labels else torch.zeros(len(pixels))
        self._directions = place(pixels, groups, min(trainer.G.z_dim, _MOST_DIMENSIONS)).to(device)
        self._pixels, self._labels = pixels.to(device), labels.to(device)
        self._is_snapping = False
        self._ended_at: int | None = None  # The first iteration after the stage.

        main = trainer.players["G"].phases[0]
        parameters, adam = main.parameters, {"lr": main.optimizer.defaults["lr"], "betas": (_MOMENTUM, 0.99)}
        optimizer = Muon(parameters, _MOMENTUM, fused=device.type in ("cpu", "cuda"), **adam)
        self._phase = Phase("fitmain", 1, parameters, optimizer, Stopwatch(device), Skips(device), self._fitting_loss)
        trainer.phases.insert(0, self._phase)
        trainer.add_part("fitting_opt", _Moments(optimizer), is_shared=True)

    def before_step(self, trainer: "Trainer") -> None:
        share = self._settings.fit_first
        done = trainer.clock.furthest if share < 1 else trainer.clock.progress  # A run that only fits goes on fitting.
        if is_fitting := done < share or share == 1:
            set_rate(self._phase.optimizer, min((trainer.iteration + 1) / _WARM_UP_STEPS, 2 * (1 - done / share), 1))
        elif self._ended_at is None:
            self._ended_at = trainer.iteration
        self._is_snapping = is_fitting and self._settings.fit_snap > 0 and done >= _SNAP_FROM * share
        is_early = trainer.iteration < (self._ended_at or 0) + _HEAD_START
        has_head_start = is_early and share > 0 and "D" in trainer.players
        for name, player in trainer.players.items():
            for phase in player.phases:
                phase.is_active = not is_fitting and (name == "D" or not has_head_start)
        self._phase.is_active = is_fitting

    def prepare_replay(self, cur_nimg: int) -> bool:
        return self._is_snapping

    def compute(self, phase: LossPhase, batch: Batch) -> Tensor | None:
        """Only thumbnails are compared. They hold colours and shapes in place, and leave the detail to the critics."""
        if not (phase.player == "G" and phase.main and self._settings.anchor):
            return None
        errors = batch.fakes - self._pictures(self._owners(batch.gen_z, batch.gen_c))
        return self._settings.anchor * F.avg_pool2d(errors, max(min(errors.shape[2:]) // _ANCHOR_SIDE, 1)).abs().mean()

    def _fitting_loss(self, batch: Batch) -> Tensor:
        owners = self._owners(batch.gen_z, batch.gen_c)
        z = self._drawn_to(owners, batch.gen_z, self._settings.fit_jitter)
        errors = self._G(z, self._labels[owners], update_emas=True) - self._pictures(owners)
        edges = errors.diff(dim=2).abs().mean() + errors.diff(dim=3).abs().mean()
        loss = report("Loss/G/loss", errors.abs().mean() + edges)
        return loss + self._settings.fit_snap * self._snap_loss() if self._is_snapping else loss

    def _snap_loss(self) -> Tensor:
        """Teaches the mapping network alone, which is cheap, to give all of a picture's latents that picture's w."""
        z = torch.randn(_SNAP_LATENTS, self._G.z_dim, device=self._labels.device)
        c = self._labels[torch.randint(len(self._labels), (_SNAP_LATENTS,), device=z.device)]
        with torch.no_grad():
            wanted = self._G.mapping(self._drawn_to(self._owners(z, c), z, 0), c)[:, 0]
        errors = (self._G.mapping(z, c)[:, 0] - wanted).square().mean(1) / (wanted.var(0).mean() + 1e-8)
        return report("Loss/G/snap", (errors + 1e-3) ** 0.25).mean()  # A root prefers one picture to a blend.

    def _owners(self, z: Tensor, c: Tensor) -> Tensor:
        """For each latent, the picture with the nearest direction among those with the nearest label."""
        likeness = z[:, : self._directions.shape[1]] @ self._directions.T
        if c.shape[1]:
            distances = self._labels.square().sum(1) - 2 * c @ self._labels.T
            likeness = likeness.masked_fill(distances > distances.amin(1, keepdim=True) + 1e-3, -math.inf)
        return likeness.argmax(1)

    def _drawn_to(self, owners: Tensor, z: Tensor, jitter: float) -> Tensor:
        """`z`, with its first coordinates replaced by those of the pictures. `jitter` is the share of noise in them."""
        centers = self._directions[owners] * self._directions.shape[1] ** 0.5
        near = math.sqrt(1 - jitter**2) * centers + jitter * torch.randn_like(centers)
        return torch.cat([near, z[:, centers.shape[1] :]], dim=1)

    def _pictures(self, owners: Tensor) -> Tensor:
        return self._pixels[owners] / 127.5 - 1

    def state_dict(self) -> dict[str, Any]:
        """Another machine's rounding could place the pictures otherwise, so their directions are saved."""
        return {"directions": self._directions, "ended_at": self._ended_at}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._ended_at = state["ended_at"]
        if state["directions"].shape == self._directions.shape:
            self._directions.copy_(state["directions"])
        else:
            notify("Note: the number of pictures has changed, so they are given new places in the latent space.")
