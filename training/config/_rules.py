"""How a setting is declared, and how a value is checked against the declaration."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from stylegan import _limits

_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list of names",
    dict: "a table",
}


class Rule(NamedTuple):
    """What a setting is for, and the values that it takes.

    `role` says what a change means when a run is resumed. A `fixed` setting shapes the checkpoint or only matters at
    the start, so it cannot change. A `circumstance` only sets the run's length, hardware or reports, so `--continue`
    ignores it when it looks for the run. All others are part of the `recipe`: they can change, but identify the run.
    """

    help: str
    least: float | None = None
    most: float | None = None
    positive: bool = False
    choices: Sequence[str] = ()
    is_flag: bool = True
    role: Literal["recipe", "fixed", "circumstance"] = "recipe"
    demand: Callable[[Any], str | None] | None = None  # Checks a value in place of the above, and says what it must be.
    limit: float = _limits.NUMBER  # A value above `most` has no meaning. One above this is merely too large.


def flag(default: Any, help: str, **rule: Any) -> Any:
    """A setting that is a flag of `stylegan train`, a key of config files, and a keyword of `stylegan.train`."""
    return dataclasses.field(default=default, metadata={"rule": Rule(help, **rule)})


def key(default: Any, help: str, **rule: Any) -> Any:
    """A setting that has no flag."""
    return flag(default, help, is_flag=False, **rule)


def unmet_demand(kind: type, rule: Rule, value: Any) -> str | None:
    """What the value would have to be, if it breaks the rule."""
    if rule.demand:
        return rule.demand(value)
    fits = type(value) is kind or (kind is float and type(value) is int)
    if (
        not fits
        or (type(value) is float and not math.isfinite(value))
        or (kind is list and {*map(type, value)} - {str})
    ):
        return _KINDS[kind]
    if rule.choices and not set(value if kind is list else [value]) <= set(rule.choices):
        return f"{'some' if kind is list else 'one'} of {', '.join(rule.choices)}"
    if rule.positive and value <= 0:
        return "above 0"
    if rule.least is not None and value < rule.least:
        return f"at least {rule.least}"
    if rule.most is not None and value > rule.most:
        return f"at most {rule.most}"
    if kind in (int, float) and value > rule.limit:
        return f"within the limit of {rule.limit:,}"
    return None
