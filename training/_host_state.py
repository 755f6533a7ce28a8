"""What networks keep in Python. A CUDA graph neither reads nor updates it, so it must not change while one is in use."""

import itertools
import pickle
import random
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from torch import nn

from torch_utils._hooks import has_hooks


class HostState:
    """A note of which objects the attributes of `players`, and of their submodules, refer to now.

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
        self._identities, self._draws = self._current_identities(), _random_states()

    def has_hooks(self) -> bool:
        return any(map(has_hooks, self._modules))

    def has_changed(self) -> bool:
        return self._current_identities() != self._identities or has_hooks(_WATCHED_ONLY_BY_GLOBAL_HOOKS)

    def has_drawn(self) -> bool:
        """Whether Python's or NumPy's global generator has been used."""
        return _random_states() != self._draws

    def restore(self) -> None:
        for table, copy in zip(self._tables, self._table_copies, strict=True):
            table.clear()
            table.update(copy)
        for items, saved in zip(self._lists, self._list_copies, strict=True):
            items[:] = saved
        python, numpy = pickle.loads(self._draws)
        random.setstate(python)
        np.random.set_state(numpy)

    def _current_identities(self) -> list[int]:
        contents: Iterable[Iterable[object]] = itertools.chain(map(dict.values, self._tables), self._lists)
        return list(map(id, itertools.chain.from_iterable(contents)))


_WATCHED_ONLY_BY_GLOBAL_HOOKS = nn.Identity()


def _random_states() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))
