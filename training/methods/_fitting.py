"""`--fit-first` and `--anchor`: teaching the generator to draw the training images, with no critic at all.

Every image is given a direction in the first coordinates of z, and owns the latents that are nearer to that direction
than to any other. So each random latent has an image to be compared with, and no image can be forgotten.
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
from training.players import _OptimizerState

if TYPE_CHECKING:
    from training.trainer import Trainer

_MOST_PICTURES, _MOST_DIMENSIONS = 2048, 16
_MOMENTUM, _WARM_UP_STEPS = 0.9, 20
_SNAP_LATENTS = 512  # The latents in each step of snapping. Running the mapping network alone is cheap.
_BORDER = 0.06  # A latent is near the border of each image whose cosine with it is within this of its owner's.
_HEAD_START = 40  # Steps in which D learns alone, since a fresh one would undo the fitting.
_ANCHOR_SIDE = 8


class Fitting(LossTerm):
    """Adds the reconstruction stage, with its own phase and optimiser. As a loss term, it is the anchor after that."""

    supports_cuda_graphs = True

    def setup(self, trainer: "Trainer") -> None:
        self._settings, self._G, device = trainer.config.methods, trainer.G, trainer.device
        pixels, labels = examples_of(trainer.dataset, _MOST_PICTURES)
        groups = labels.argmax(1) if trainer.dataset.has_onehot_labels else torch.zeros(len(pixels))
        self._directions = place(pixels, groups, min(trainer.G.z_dim, _MOST_DIMENSIONS)).to(device)
        self._pixels, self._labels = pixels.to(device), labels.to(device)
        self._is_snapping = False
        self._styles = torch.zeros(len(pixels), trainer.G.w_dim, device=device)  # Each image's w, while snapping.
        self._ended_at: int | None = None  # The first iteration after the stage.

        main = trainer.players["G"].phases[0]
        parameters, adam = main.parameters, {"lr": main.optimizer.defaults["lr"], "betas": (_MOMENTUM, 0.99)}
        optimizer = Muon(parameters, _MOMENTUM, fused=device.type in ("cpu", "cuda"), **adam)
        self._phase = Phase("fitmain", 1, parameters, optimizer, Stopwatch(device), Skips(device), self._fitting_loss)
        trainer.phases.insert(0, self._phase)
        trainer.add_part("fitting_opt", _OptimizerState(optimizer), is_shared=True)

    def before_step(self, trainer: "Trainer") -> None:
        share = self._settings.fit_first
        done = trainer.clock.furthest if share < 1 else trainer.clock.progress  # A run that only fits goes on fitting.
        if is_fitting := done < share or share == 1:
            set_rate(self._phase.optimizer, min((trainer.iteration + 1) / _WARM_UP_STEPS, 2 * (1 - done / share), 1))
        elif self._ended_at is None:
            self._ended_at = trainer.iteration
        should_snap = is_fitting and self._settings.fit_snap > 0 and done >= (1 - self._settings.fit_snap) * share
        if should_snap and not self._is_snapping:
            self._fix_styles()
        self._is_snapping = should_snap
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
        if self._is_snapping:
            return self._snapping_loss(len(batch.gen_z))
        owners = self._owners(batch.gen_z, batch.gen_c)
        z = self._drawn_to(owners, batch.gen_z, self._settings.fit_jitter)
        return self._drawing_loss(self._G(z, self._labels[owners], update_emas=True), owners)

    def _drawing_loss(self, images: Tensor, owners: Tensor) -> Tensor:
        errors = images - self._pictures(owners)
        edges = errors.diff(dim=2).abs().mean() + errors.diff(dim=3).abs().mean()
        return report("Loss/G/loss", errors.abs().mean() + edges)

    @torch.no_grad()
    def _fix_styles(self) -> None:
        indices = torch.arange(len(self._labels), device=self._labels.device)
        z = self._drawn_to(indices, self._styles.new_zeros(len(indices), self._G.z_dim), jitter=0)
        self._styles.copy_(self._G.mapping(z, self._labels)[:, 0])

    def _snapping_loss(self, batch_size: int) -> Tensor:
        """Each image's w is now fixed, and the mapping network learns to send every latent to one of them.

        A latent near a border may go to either side, so the network can draw the borders where it finds that easy. If
        all latents were that free, it would keep only a few images. The synthesis network learns to tolerate misses.
        """
        z = torch.randn(max(_SNAP_LATENTS, batch_size), self._G.z_dim, device=self._labels.device)
        c = self._labels[torch.randint(len(self._labels), (len(z),), device=z.device)]
        w = self._G.mapping(z, c, update_emas=True)[:, 0]
        likeness = self._likeness(F.normalize(z[:, : self._directions.shape[1]]), c)
        lag = likeness.amax(1, keepdim=True) - likeness
        distances = self._styles.square().sum(1) - 2 * w.detach() @ self._styles.T  # Less a constant for each row.
        wanted = distances.masked_fill(lag > _BORDER, math.inf).argmin(1)
        errors = (w - self._styles[wanted]).square().mean(1) / (self._styles.var(0, correction=0).mean() + 1e-8)
        snapping = report("Loss/G/snap", (errors + 1e-3).sqrt()).mean()  # A root prefers one image to a blend.
        drawn = wanted[:batch_size]
        near = self._styles[drawn].lerp(w[:batch_size].detach(), torch.rand_like(w[:batch_size, :1]))
        images = self._G.synthesis(near[:, None].repeat(1, self._G.num_ws, 1), update_emas=True)
        return snapping + self._drawing_loss(images, drawn)

    def _owners(self, z: Tensor, c: Tensor) -> Tensor:
        """For each latent, the image with the nearest direction among those with the nearest label."""
        return self._likeness(z, c).argmax(1)

    def _likeness(self, z: Tensor, c: Tensor) -> Tensor:
        likeness = z[:, : self._directions.shape[1]] @ self._directions.T
        if c.shape[1]:
            distances = self._labels.square().sum(1) - 2 * c @ self._labels.T
            likeness = likeness.masked_fill(distances > distances.amin(1, keepdim=True) + 1e-3, -math.inf)
        return likeness

    def _drawn_to(self, owners: Tensor, z: Tensor, jitter: float) -> Tensor:
        """`z`, with its first coordinates replaced by those of the images. `jitter` is the share of noise in them."""
        centers = self._directions[owners] * self._directions.shape[1] ** 0.5
        near = math.sqrt(1 - jitter**2) * centers + jitter * torch.randn_like(centers)
        return torch.cat([near, z[:, centers.shape[1] :]], dim=1)

    def _pictures(self, owners: Tensor) -> Tensor:
        return self._pixels[owners] / 127.5 - 1

    def state_dict(self) -> dict[str, Any]:
        """The directions are saved, since another machine's rounding could assign different ones."""
        styles = self._styles if self._is_snapping else None
        return {"directions": self._directions, "styles": styles, "ended_at": self._ended_at}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._ended_at = state["ended_at"]
        if state["directions"].shape == self._directions.shape:
            self._directions.copy_(state["directions"])
            self._is_snapping = state["styles"] is not None
            if self._is_snapping:
                self._styles.copy_(state["styles"])
        else:
            notify("Note: the number of images has changed, so they are given new places in the latent space.")
