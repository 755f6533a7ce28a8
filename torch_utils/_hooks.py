"""Detecting hooks on a module. Fast paths that skip or change the module's calls must not be used if it has any."""

import functools
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook


def has_hooks(module: nn.Module) -> bool:
    """Whether a call of this module, children aside, would run a hook: one of its own, or a global forward hook."""
    names, global_tables = _tables()
    return any(map(vars(module).get, names)) or any(global_tables)


@functools.cache
def _tables() -> tuple[list[str], list[Any]]:
    """Find where PyTorch stores hooks, by registering some. Return the attribute names and the global dictionaries."""

    def ignore(*arguments: Any) -> None:
        pass

    probe, global_tables = nn.Module(), []
    for kind in ("forward", "forward_pre", "full_backward", "full_backward_pre"):
        getattr(probe, f"register_{kind}_hook")(ignore)
    for register in (register_module_forward_hook, register_module_forward_pre_hook):
        with register(ignore) as handle:
            global_tables.append(handle.hooks_dict_ref())
    return [name for name, table in vars(probe).items() if isinstance(table, dict) and table], global_tables
