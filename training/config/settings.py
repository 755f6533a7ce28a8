"""The settings as a user gives them: all sections side by side, under the names of the flags."""

import dataclasses
import difflib
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dnnlib.errors import UserError
from stylegan import _limits
from training.config import sections
from training.config._rules import Rule, unmet_demand

__all__ = ["RULES", "Rule", "Settings", "check", "kind_of", "spelling"]


@dataclass(frozen=True, kw_only=True)
class Settings(  # Dataclasses list the fields of the last base first.
    sections.Hardware,
    sections.Reporting,
    sections.Optimizer,
    sections.Augmentation,
    sections.Methods,
    sections.Loss,
    sections.Discriminator,
    sections.Generator,
    sections.Networks,
    sections.Schedule,
    sections.Start,
    sections.Data,
):
    """All settings of a run. `None` means that the value follows from the data and the other settings."""

    stated: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)
    """What the user gave, as opposed to what a preset or a default did."""

    def __post_init__(self) -> None:
        check({name: value for name, value in vars(self).items() if value is not None and name in RULES})

    def with_stated(self, **values: Any) -> "Settings":
        return dataclasses.replace(self, **values, stated={**self.stated, **values})


_FIELDS = {field.name: field for field in dataclasses.fields(Settings) if field.metadata}

RULES: dict[str, Rule] = {name: field.metadata["rule"] for name, field in _FIELDS.items()}


def spelling(name: str) -> str:
    """The setting's name as the user writes it: as a flag if it has one, and otherwise as a key."""
    return f"--{name.replace('_', '-')}" if RULES[name].is_flag else name


def kind_of(name: str) -> type:
    """The setting's type, or the first of its types."""
    hint: Any = _FIELDS[name].type
    hint = typing.get_args(hint)[0] if isinstance(hint, types.UnionType) else hint
    return typing.get_origin(hint) or hint


def check(values: Mapping[str, Any]) -> None:
    """Refuse the first name that is not a setting, or whose value breaks its rule."""
    for name, value in values.items():
        if name not in RULES:
            similar = difflib.get_close_matches(name.lower(), RULES, n=1)
            advice = f"Did you mean {similar[0]}?" if similar else "Settings are named like the flags of training."
            raise UserError(f"There is no setting {name!r}. {advice}")
        if not isinstance(value, str | int | float) and _limits.is_nested_too_deeply(value):
            raise UserError(f"{_limits.over(f'The nesting of {name}', _limits.NESTING)} levels. Flatten it.")
        if demand := unmet_demand(kind_of(name), RULES[name], value):
            raise UserError(f"{name} must be {demand}, not {value!r}.")
