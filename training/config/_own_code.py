"""Networks, losses and loss terms of the user's own: named in a config file, or given as objects in Python."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from dnnlib.errors import UserError
from dnnlib.names import get_obj_by_name, import_from_working_directory
from stylegan import _limits

Code = str | Callable[..., Any]
"""A class or function, or its dotted name."""

CLASS_SETTINGS = ("g_class", "d_class", "loss_class")

_OBJECT = "<Python object "


class TermSpec(NamedTuple):
    """One entry of `loss_terms`."""

    name: Any  # Code, or an object that is the term itself.
    weight: float = 1
    args: Mapping[str, Any] = {}

    @classmethod
    def of(cls, entry: Any) -> "TermSpec":
        return cls(**entry) if isinstance(entry, Mapping) else cls(entry)


def class_demand(value: Any) -> str | None:
    if isinstance(value, str | type | functools.partial) or inspect.isroutine(value):
        return None
    return "a class (not an instance of it), or the dotted name of one"


def terms_demand(value: Any) -> str | None:
    def is_term(entry: Any) -> bool:
        if isinstance(entry, Mapping) and not {"name"} <= entry.keys() <= set(TermSpec._fields):
            return False
        name, weight, args = TermSpec.of(entry)
        is_code = isinstance(name, str) or callable(name) or hasattr(name, "compute")
        return is_code and type(weight) in (int, float) and abs(weight) <= _limits.NUMBER and isinstance(args, Mapping)

    if isinstance(value, list) and all(map(is_term, value)):
        return None
    return 'a list of terms or their dotted names, or of tables such as {name = "my.term", weight = 0.1, args = {}}'


def imported(code: Any, setting: str) -> Any:
    """The object that `code` names, or `code` itself if it is not a name."""
    if not isinstance(code, str):
        return code
    import_from_working_directory()
    try:
        return get_obj_by_name(code)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"Cannot import {code}, which {setting} names: {error}. Write it as module.name, and work in a folder from "
            "which that module can be imported. In Python, pass the object itself."
        ) from error


def name_of(code: Any) -> str:
    """A dotted name, if one leads to `code`. Otherwise a description, which `needs_objects` recognises."""
    if isinstance(code, str):
        return code
    if (isinstance(code, type) or inspect.isfunction(code)) and "<" not in code.__qualname__:
        return f"{code.__module__}.{code.__qualname__}"
    return _describe(code)


def _describe(value: Any) -> str:
    value = value.func if isinstance(value, functools.partial) else value
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{_OBJECT}{named.__module__}.{named.__qualname__}>"


def storable(setting: str, value: Any) -> Any:
    """The setting's value as JSON can hold it."""
    if value is not None and setting in (*CLASS_SETTINGS, "class_name"):
        return name_of(value)
    if setting == "loss_terms":
        specs = map(TermSpec.of, value or ())
        return [
            {**spec._asdict(), "name": name_of(spec.name), "args": storable("", spec.args)} for spec in specs
        ] or None
    if isinstance(value, Mapping):
        return {str(name): storable(name, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable("", item) for item in value]
    return value if isinstance(value, str | int | float | None) else _describe(value)


def needs_objects(stored: Any) -> bool:
    """Whether `storable` had to leave out something that only the program which started the run can supply."""
    if isinstance(stored, Mapping | list):
        return any(map(needs_objects, stored.values() if isinstance(stored, Mapping) else stored))
    return isinstance(stored, str) and stored.startswith(_OBJECT)
