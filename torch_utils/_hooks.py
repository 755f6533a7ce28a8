"""Detecting hooks on a module. Fast paths that skip or change the module's calls must not be used if it has any."""

import functools
import inspect
from collections import OrderedDict
from typing import Any

from torch import nn

_SET_BY_COMPILE = [name for name, default in vars(nn.Module).items() if default is None]


def has_hooks(module: nn.Module) -> bool:
    """Whether a call of this module, children aside, would run a hook: one of its own, or a global one."""
    names, global_tables = _tables()
    return any(map(vars(module).get, names)) or any(global_tables)


def only_calls_forward(module: nn.Module) -> bool:
    """Whether calling the module is the same as calling its `forward`: it has no hook, and has not been compiled."""
    is_wrapped = type(module).__call__ is not nn.Module.__call__ or any(map(vars(module).get, _SET_BY_COMPILE))
    return not (is_wrapped or has_hooks(module))


@functools.cache
def _tables() -> tuple[list[str], list[Any]]:
    """Find where PyTorch stores hooks, and return a module's attribute names and the global dictionaries."""

    def ignore(*arguments: Any) -> None:
        pass

    probe = nn.Module()
    for kind in ("forward", "forward_pre", "full_backward", "full_backward_pre"):
        getattr(probe, f"register_{kind}_hook")(ignore)
    # Registering a global backward hook would leave a trace even after its removal, so these are found by their type.
    global_tables = [table for table in vars(inspect.getmodule(nn.Module)).values() if isinstance(table, OrderedDict)]
    return [name for name, table in vars(probe).items() if isinstance(table, dict) and table], global_tables
