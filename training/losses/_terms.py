"""From the entries of `loss_terms` to terms that the trainer can call."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from torch import Tensor

from dnnlib.errors import UserError
from training.config._own_code import TermSpec, imported, name_of
from training.losses._interface import Batch, LossPhase


class Term(NamedTuple):
    name: str  # Its name in the statistics and in the checkpoint.
    weight: float
    owner: Any  # The user's function or object. It may have state, and the methods of `LossTerm`.
    compute: Callable[[LossPhase, Batch], Tensor | None]
    is_stock: bool = False


def check_term(spec: TermSpec) -> None:
    """Refuse an entry whose code cannot be found, or does not take its arguments. Nothing is built."""
    code = imported(spec.name, "loss_terms")
    try:
        if isinstance(code, type):
            inspect.signature(code).bind(**spec.args)
        elif not hasattr(code, "compute"):
            inspect.signature(code).bind("batch", **spec.args)
        elif spec.args:
            raise TypeError("it is already built, so it takes no args")
    except TypeError as error:
        raise UserError(
            f"Cannot use the loss term {name_of(spec.name)}: {error}. A function takes the batch and then its args. A "
            "class takes its args."
        ) from error


def build_terms(entries: Iterable[Any], after: Iterable[Term] = ()) -> list[Term]:
    terms = list(after)
    for code, weight, args in map(TermSpec.of, entries):
        owner = imported(code, "loss_terms")
        if isinstance(owner, type):
            owner, args = owner(**args), {}
        compute = owner.compute if hasattr(owner, "compute") else functools.partial(_for_G, owner, args)
        name = _short_name(owner)
        if name in ("loss", "reg") or any(term.name == name for term in terms):
            name = f"{name}_{len(terms) + 1}"
        terms.append(Term(name, weight, owner, compute))
    return terms


def _for_G(function: Callable[..., Tensor], args: Any, phase: LossPhase, batch: Batch) -> Tensor | None:
    if not (phase.player == "G" and phase.main):
        return None
    if (value := function(batch, **args)) is None:
        raise UserError(f"The loss term {_short_name(function)} returned nothing. It must return a tensor.")
    return value


def _short_name(owner: Any) -> str:
    owner = owner.func if isinstance(owner, functools.partial) else owner
    return re.sub(r"\W", "", getattr(owner, "__name__", type(owner).__name__))
