"""The state that networks keep in Python. A CUDA graph neither reads nor updates it, so it has to stay the same."""

import itertools
import pickle
import random
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torch_utils._hooks import has_hooks


class HostState:
    """A record of which objects the attributes of `players`, and of their submodules, refer to now.

    It reaches one level into dictionaries and lists, and so covers parameters, buffers, children and hooks.
    """

    def __init__(self, players: Sequence[object]) -> None:
        self._modules = [module for player in players if isinstance(player, nn.Module) for module in player.modules()]
        owners = [*self._modules, *(player for player in players if not isinstance(player, nn.Module))]
        values = [value for owner in owners for value in vars(owner).values()]
        self._tables: list[dict[Any, Any]] = [*map(vars, owners), *(v for v in values if isinstance(v, dict))]
        self._lists = [value for value in values if isinstance(value, list)]
        # The copies keep the objects alive, so that no other can take their identities.
        self._table_copies, self._list_copies = list(map(dict, self._tables)), list(map(list, self._lists))
        self._tensors = [tensor for module in self._modules for tensor in _own_tensors(module)]
        self._generators = [random, np.random, *(value for value in values if _is_host_generator(value))]
        self._identities, self._draws = self._current_identities(), list(map(_state_of, self._generators))

    def has_hooks(self) -> bool:
        return any(map(has_hooks, self._modules))

    def has_changed(self) -> bool:
        return self._current_identities() != self._identities or has_hooks(_WATCHED_ONLY_BY_GLOBAL_HOOKS)

    def has_drawn(self) -> bool:
        """Whether Python's or NumPy's global generator has been used, or one that is an attribute."""
        return pickle.dumps(list(map(_state_of, self._generators))) != pickle.dumps(self._draws)

    def restore(self) -> None:
        for table, copy in zip(self._tables, self._table_copies, strict=True):
            table.clear()
            table.update(copy)
        for items, saved in zip(self._lists, self._list_copies, strict=True):
            items[:] = saved
        for generator, state in zip(self._generators, self._draws, strict=True):
            _set_state(generator, state)

    def _current_identities(self) -> list[int]:
        contents: Iterable[Iterable[object]] = itertools.chain(map(dict.values, self._tables), self._lists)
        # A graph knows addresses, and `tensor.data = other` changes one without changing any identity.
        return [*map(id, itertools.chain.from_iterable(contents)), *map(Tensor.data_ptr, self._tensors)]


_WATCHED_ONLY_BY_GLOBAL_HOOKS = nn.Identity()


def _own_tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(recurse=False), *module.buffers(recurse=False)]


def _is_host_generator(value: object) -> bool:
    if isinstance(value, torch.Generator):
        return value.device.type == "cpu"
    return type(value) in (random.Random, np.random.RandomState, np.random.Generator)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, torch.Generator):
        return generator.get_state().tolist()
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, torch.Generator):
        generator.set_state(torch.tensor(state, dtype=torch.uint8))
    else:
        (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)
