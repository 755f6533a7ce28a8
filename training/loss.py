"""The non-saturating GAN loss, with R1 (Mescheder et al. 2018) and path length (StyleGAN2, section 3.2)."""

import functools
import inspect
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan._protocol import Generator
from stylegan.augment.diffaugment import diffaugment
from stylegan.networks.discriminator import _joint_group
from torch_utils import _optimisations
from torch_utils.ops.conv2d_gradfix import no_weight_gradients
from torch_utils.ops.upfirdn2d import filter2d
from torch_utils.training_stats import report
from training.losses import Batch, Loss, LossPhase, LossResult

if TYPE_CHECKING:
    from training._clock import Clock
    from training.trainer import Trainer

__all__ = ["Loss", "StyleGAN2Loss"]


class StyleGAN2Loss(Loss):
    """The loss of StyleGAN2 and StyleGAN3. Each phase computes a network's main loss, its regulariser, or both.

    `w_avg` and the other running averages of G move when it makes the fakes for D. With `w_avg_every_pass`, as in the
    older edition, `w_avg` moves in G's own phases too.

    Args:
        device: Where the networks are.
        G: The generator.
        D: The discriminator.
        augment_pipe: A module that augments D's input, or `None`.
        r1_gamma: The weight of the R1 penalty.
        style_mixing_prob: The probability that a batch mixes the styles of two latents.
        pl_weight: The weight of the path-length penalty.
        pl_batch_shrink: That penalty uses a batch that is this many times smaller.
        pl_decay: How fast the running mean of the path length follows new values.
        pl_no_weight_grad: Skip the weight gradients that the penalty's first backward pass does not need.
        blur_init_sigma: How much D's input is blurred at the start, in pixels.
        blur_fade_kimg: After how many kimg that blur is gone.
        w_avg_every_pass: Whether `w_avg` also moves in G's phases.
        diffaugment: The steps of DiffAugment for D's input: some of `color,translation,cutout`.
    """

    supports_cuda_graphs = True
    _clock: "Clock | None" = None

    def __init__(
        self,
        device: torch.device | str,
        G: Generator,
        D: Any,
        augment_pipe: Any = None,
        r1_gamma: float = 10,
        style_mixing_prob: float = 0,
        pl_weight: float = 0,
        pl_batch_shrink: int = 2,
        pl_decay: float = 0.01,
        pl_no_weight_grad: bool = False,
        blur_init_sigma: float = 0,
        blur_fade_kimg: float = 0,
        *,
        w_avg_every_pass: bool = False,
        diffaugment: str = "",
    ) -> None:
        self.device, self.G, self.D, self.augment_pipe = device, G, D, augment_pipe
        self.r1_gamma, self.style_mixing_prob, self.w_avg_every_pass = r1_gamma, style_mixing_prob, w_avg_every_pass
        self.pl_weight, self.pl_batch_shrink, self.pl_decay = pl_weight, pl_batch_shrink, pl_decay
        self.pl_no_weight_grad, self.pl_mean = pl_no_weight_grad, torch.zeros((), device=device)
        self.blur_init_sigma, self.blur_fade_kimg, self.diffaugment = blur_init_sigma, blur_fade_kimg, diffaugment
        self._held_taps: dict[float, Tensor] = {}  # At most one entry, under its sigma.

    def setup(self, trainer: "Trainer") -> None:
        self._clock = trainer.clock

    def compute(self, phase: LossPhase, batch: Batch) -> Iterator[LossResult]:
        """Each result gets a backward pass of its own, so that only one graph is in memory at a time."""
        if phase.player not in ("G", "D"):
            raise ValueError(f"this loss trains G and D, and has no phase {phase.name!r}")
        return self._generator_losses(phase, batch) if phase.player == "G" else self._discriminator_losses(phase, batch)

    def _generator_losses(self, phase: LossPhase, batch: Batch) -> Iterator[LossResult]:
        if phase.main:
            fakes, _ = self.run_G(batch.gen_z, batch.gen_c, **{"update_emas": True} if batch._shares_fakes else {})
            scores = self._score("fake", fakes, batch.gen_c, self.blur_sigma(batch.cur_nimg))
            yield LossResult(report("Loss/G/loss", F.softplus(-scores)), fakes=fakes)
        if phase.regularize and self.pl_weight:
            # Second derivatives of fused layers would first have to recover what those do not keep. The backward
            # pass is inside the block too, since gradient checkpointing runs layers again there.
            with _optimisations.switched_off("fusion"):
                penalty = self._path_length_penalty(batch.gen_z, batch.gen_c)
                yield LossResult(report("Loss/G/reg", self.pl_weight * penalty))

    def _discriminator_losses(self, phase: LossPhase, batch: Batch) -> Iterator[LossResult]:
        sigma, reals = self.blur_sigma(batch.cur_nimg), batch.real_img.detach()
        if phase.main:
            with torch.no_grad():
                fakes = (
                    batch.fakes if batch._shares_fakes else self.run_G(batch.gen_z, batch.gen_c, update_emas=True)[0]
                )
            if not phase.regularize and (group := self._common_group(len(fakes), len(reals))):
                on_fakes, on_reals = self._score_together(fakes, batch.gen_c, reals, batch.real_c, sigma, group)
                yield LossResult(report("Loss/D/loss", F.softplus(on_fakes) + F.softplus(-on_reals)), on_reals, fakes)
                return
            fake_loss = F.softplus(self._score("fake", fakes, batch.gen_c, sigma, update_emas=True))
            yield LossResult(fake_loss, fakes=fakes)

        has_r1 = phase.regularize and self.r1_gamma != 0
        if phase.main or has_r1:
            on_reals = self._score("real", reals.requires_grad_(has_r1), batch.real_c, sigma)
            terms = []
            if phase.main:
                terms.append(F.softplus(-on_reals))
                report("Loss/D/loss", fake_loss.detach() + terms[0].detach())
            if has_r1:
                terms.append(report("Loss/D/reg", self.r1_gamma / 2 * _r1_penalty(on_reals, reals)))
            yield LossResult(sum(terms[1:], terms[0]), on_reals)

    def prepare_replay(self, cur_nimg: int) -> bool:
        """Update the blur's filter, and return whether there still is a blur. The graphs differ without one."""
        return self.hold_blur(cur_nimg)

    def blur_sigma(self, cur_nimg: int) -> float:
        """How much D's input is blurred, in pixels. It fades linearly, in at most a tenth of a timed run."""
        kimg = self._clock.shortened(self.blur_fade_kimg, 0.1) if self._clock else self.blur_fade_kimg
        return self.blur_init_sigma * max(1 - cur_nimg / 1000 / kimg, 0) if kimg else 0

    def hold_blur(self, cur_nimg: int) -> bool:
        """Put the blur's present filter in a tensor of fixed size and address, where a CUDA graph finds each new one.

        Returns whether there is a blur.
        """
        sigma, held = self.blur_sigma(cur_nimg), self._held_taps.popitem()[1] if self._held_taps else None
        if radius := math.floor(3 * sigma):
            margin = math.floor(3 * self.blur_init_sigma) - radius
            taps = F.pad(_gaussian(sigma, torch.float32, self.device), (margin, margin))
            self._held_taps[sigma] = taps if held is None else held.copy_(taps)
        return radius > 0

    def differentiates_twice(self, phase: str) -> bool:
        """Whether the phase has a regulariser that is in use."""
        return not phase.endswith("main") and bool(self.pl_weight if phase.startswith("G") else self.r1_gamma)

    def run_G(
        self, z: Tensor, c: Tensor, update_emas: bool = False, needs_slopes: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Images and their ws. Style mixing is decided once for the whole batch, and on the device."""
        ws = self.G.mapping(z, c, update_emas=update_emas or self.w_avg_every_pass)
        if self.style_mixing_prob:
            rows = ws.shape[1]
            from_cut_on = torch.arange(rows, device=ws.device) >= torch.randint(1, rows, (), device=ws.device)
            mixes = torch.rand((), device=ws.device) < self.style_mixing_prob
            ws = torch.where((from_cut_on & mixes)[:, None], self.G.mapping(torch.randn_like(z), c), ws)
        if needs_slopes:
            ws.requires_grad_(True)  # A frozen mapping network would not ask for them.
        return self.G.synthesis(ws, update_emas=update_emas), ws

    def run_D(self, img: Tensor, c: Tensor, blur_sigma: float = 0, update_emas: bool = False) -> Tensor:
        """Logits of the blurred and augmented images."""
        emas = {"update_emas": update_emas} if self._D_has_emas else {}
        return self.D(self._as_D_sees(img, blur_sigma), c, **emas)

    def _as_D_sees(self, img: Tensor, blur_sigma: float) -> Tensor:
        if math.floor(3 * blur_sigma):
            held = self._held_taps.get(blur_sigma)
            img = filter2d(img, _gaussian(blur_sigma, img.dtype, img.device) if held is None else held)
        img = diffaugment(img, self.diffaugment)
        return img if self.augment_pipe is None else self.augment_pipe(img)

    @functools.cached_property
    def _D_has_emas(self) -> bool:
        """A user's discriminator need not take `update_emas`."""
        parameters = inspect.signature(getattr(self.D, "forward", self.D)).parameters.values()
        return any(given.name == "update_emas" or given.kind is given.VAR_KEYWORD for given in parameters)

    def _score(self, kind: str, img: Tensor, c: Tensor, sigma: float, update_emas: bool = False) -> Tensor:
        return _reported(kind, self.run_D(img, c, sigma, update_emas).flatten())

    def _common_group(self, fakes: int, reals: int) -> int | None:
        """The size of D's minibatch-std groups, if one pass over fakes and reals gives the same as two.

        That spares a third of D's launches in a step. It takes less memory than R1 does anyway.
        """
        is_own = getattr(self.run_D, "__func__", None) is _RUN_D and _optimisations.joint_passes
        return _joint_group(self.D, fakes) if is_own and fakes == reals and self.r1_gamma else None

    def _score_together(
        self, fakes: Tensor, fake_c: Tensor, reals: Tensor, real_c: Tensor, sigma: float, group: int
    ) -> tuple[Tensor, Tensor]:
        """Score both in one pass. They are interleaved so that D's strided groups never mix fakes and reals."""

        def joined(first: Tensor, second: Tensor) -> Tensor:
            return torch.cat([first.unflatten(0, (group, -1)), second.unflatten(0, (group, -1))], dim=1).flatten(0, 1)

        images = joined(self._as_D_sees(fakes, sigma), self._as_D_sees(reals, sigma))
        scores = self.D(images, joined(fake_c, real_c) if self.D.c_dim else None).view(group, 2, -1)
        return _reported("fake", scores[:, 0].flatten()), _reported("real", scores[:, 1].flatten())

    def _path_length_penalty(self, z: Tensor, c: Tensor) -> Tensor:
        """The squared deviation of |J^T y| from its running mean (Eq. 4), on a part of the batch."""
        count = max(len(z) // self.pl_batch_shrink, 1)
        images, ws = self.run_G(z[:count], c[:count], needs_slopes=True)
        direction = torch.randn_like(images) / math.sqrt(math.prod(images.shape[2:]))
        with no_weight_gradients(self.pl_no_weight_grad):
            (pulled_back,) = torch.autograd.grad(images, ws, direction, create_graph=True)
        lengths = torch.linalg.vector_norm(pulled_back, dim=(1, 2)) / math.sqrt(ws.shape[1])
        target = self.pl_mean + self.pl_decay * (lengths.mean() - self.pl_mean)  # The gradient goes through this too.
        self.pl_mean.copy_(torch.where(target.isfinite(), target.detach(), self.pl_mean))
        return report("Loss/pl_penalty", (lengths - target) ** 2)


_RUN_D = StyleGAN2Loss.run_D  # Users may replace it, in a subclass or in this one.


def _reported(kind: str, scores: Tensor) -> Tensor:
    report(f"Loss/scores/{kind}", scores)
    report(f"Loss/signs/{kind}", scores.detach().sign())
    return scores


def _gaussian(sigma: float, dtype: torch.dtype, device: torch.device | str) -> Tensor:
    radius = math.floor(3 * sigma)
    distance = torch.arange(-radius, radius + 1, dtype=dtype, device=device) / sigma
    return torch.softmax(-math.log(2) * distance**2, dim=0)


def _r1_penalty(scores: Tensor, reals: Tensor) -> Tensor:
    """The squared norm of each score's gradient."""
    with no_weight_gradients():
        (slopes,) = torch.autograd.grad(scores.sum(), reals, create_graph=True)
    return report("Loss/r1_penalty", (slopes * slopes).flatten(1).sum(1))
