"""The loss and its extra terms together: all that the players minimise."""

import contextlib
import dataclasses
import functools
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dnnlib.errors import UserError
from stylegan._protocol import Generator
from torch_utils.training_stats import report
from training.loss import StyleGAN2Loss
from training.losses import _adapter
from training.losses._handover import Handover
from training.losses._interface import Batch, LossPhase, LossResult, results_of
from training.losses._terms import Term


class PhaseResult(NamedTuple):
    """What the trainer needs from a finished phase. Both are vectors on the device, and may be empty."""

    losses: Tensor
    real_scores: Tensor

    @classmethod
    def of(cls, results: list[LossResult], like: Tensor) -> "PhaseResult":
        def joined(tensors: list[Tensor | None]) -> Tensor:
            vectors = [tensor.flatten() for tensor in tensors if tensor is not None]
            return like.new_empty(0) if not vectors else vectors[0] if len(vectors) == 1 else torch.cat(vectors)

        return cls(joined([result.value for result in results]), joined([result.real_scores for result in results]))


class Objective:
    def __init__(self, loss: Any, terms: list[Term], G: Generator) -> None:
        self.loss, self.terms, self._G = loss, terms, G
        self.players_of_terms: set[str] = set()  # The loss knows nothing of these, and is not asked in their phases.
        self.shared_fakes: Handover | None = None  # If all players are to use the fakes of G's main phase.
        self.has_shared_fakes = False  # Whether that phase runs at this stage of the run.
        self._replay_key: list[Hashable] = []

    @property
    def owners(self) -> list[Any]:
        """The objects whose code runs."""
        return [self.loss, *(term.owner for term in self.terms)]

    @property
    def is_stock(self) -> bool:
        return type(self.loss) is StyleGAN2Loss and all(term.is_stock for term in self.terms)

    @property
    def supports_cuda_graphs(self) -> bool:
        attributes = ({**vars(type(owner)), **getattr(owner, "__dict__", {})} for owner in self.owners)
        return all(own.get("supports_cuda_graphs") for own in attributes)

    def prepare_replay(self, cur_nimg: int, phases: tuple[str, ...]) -> bool:
        """Returns whether the next step, with these phases, computes something else than the last."""
        keys = [owner.prepare_replay(cur_nimg) for owner in self.owners if hasattr(owner, "prepare_replay")]
        before, self._replay_key = self._replay_key, [*keys, phases]
        return self._replay_key != before

    def may_differentiate_twice(self, phase: LossPhase) -> bool:
        return not self.is_stock or self.loss.differentiates_twice(phase.name)

    def accumulate(
        self, phase: LossPhase, tensors: tuple[Tensor, ...], rows: slice, cur_nimg: int, gain: float
    ) -> list[LossResult]:
        """Add `gain` times the gradient of the phase's mean loss to its player's. The results come back detached."""
        real_img, real_c, gen_z, gen_c = tensors
        shared = self.shared_fakes if self.has_shared_fakes and phase.main else None
        # As in the stock loss, G's running averages move when it makes the fakes for D.
        emas = {"update_emas": True} if phase.player == ("G" if shared else "D") and phase.main else {}
        draw: Any = functools.partial(self._G, gen_z, gen_c, **emas)
        if shared and phase.player != "G":
            draw = functools.partial(shared.get, "fakes", rows)
        batch = Batch(real_img, real_c, gen_z, gen_c, cur_nimg, draw, rows, _shares_fakes=shared is not None)
        made = None  # The fakes that this phase's losses have used.
        done, pending = [], bool(self.terms)

        def backward(*results: LossResult) -> None:
            if results:
                first, *others = (result.value.mean() for result in results)
                (gain * sum(others, first)).backward()
            for value, scores, _ in results:
                done.append(LossResult(value.detach(), None if scores is None else scores.detach()))

        is_asked = phase.player not in self.players_of_terms
        if is_asked and _adapter.is_in_reference_style(self.loss):
            done.append(_adapter.accumulate(self.loss, phase, batch, gain))
        elif is_asked:
            with contextlib.closing(results_of(self.loss, phase, batch)) as results:
                for result in results:
                    _check_value(result.value, type(self.loss).__name__, phase)
                    fakes = vars(batch).get("fakes") if result.fakes is None else result.fakes
                    made = fakes if made is None else made
                    joins, pending = pending and fakes is not None, pending and fakes is None
                    backward(result, *(self._term_results(phase, batch, fakes) if joins else ()))
                    if fakes is not None and fakes.requires_grad:  # Their graph has been used up.
                        vars(batch).pop("fakes", None)
        if pending:
            made = batch.fakes if shared and made is None else made
            backward(*self._term_results(phase, batch, made if shared else None))
        if phase.main and not done:
            raise UserError(f"Nothing trains {phase.player}: no loss or term gives a value in the phase {phase.name}.")
        if shared and phase.player == "G":
            if made is None:
                raise UserError(
                    f"{type(self.loss).__name__} does not show its fakes, so --share-fakes cannot pass them on. Use "
                    "batch.fakes or LossResult.fakes in the loss, or give --share-fakes=0."
                )
            shared.put("fakes", rows, made)
        return done

    def _term_results(self, phase: LossPhase, batch: Batch, fakes: Tensor | None) -> Iterator[LossResult]:
        draw = functools.partial(self._G, batch.gen_z, batch.gen_c) if fakes is None else lambda: fakes
        batch = dataclasses.replace(batch, _draw=draw)
        for term in self.terms:
            if (value := term.compute(phase, batch)) is not None:
                _check_value(value, term.name, phase)
                yield LossResult(report(f"Loss/{phase.player}/{term.name}", term.weight * value))


def _check_value(value: Any, source: str, phase: LossPhase) -> None:
    if not (isinstance(value, Tensor) and value.requires_grad):
        raise UserError(
            f"In the phase {phase.name}, {source} gave a value that does not depend on the weights of {phase.player}. "
            "Compute it with PyTorch's operators and without detaching, or give None in the phases that it is not for."
        )
