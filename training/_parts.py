"""The stateful parts of a trainer. A checkpoint is the state of each, under its name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from dnnlib.notices import notify


class Part(Protocol):
    """Anything that a checkpoint saves. Its state is made of tensors, numbers, text, lists and dictionaries."""

    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


@dataclass(frozen=True)
class Accessors:
    """A part that is only a getter and a setter."""

    state_dict: Callable[[], Any]
    load_state_dict: Callable[[Any], Any]


class _Entry(NamedTuple):
    part: Any
    is_shared: bool  # The same on all ranks, so that a checkpoint needs it once.
    is_optional: bool  # Runs can gain or lose it when they are resumed.


class Parts(Mapping[str, Any]):
    """A trainer's parts by name, in the order in which they are loaded."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}

    def __getitem__(self, name: str) -> Any:
        return self._entries[name].part

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, name: str, part: Any, *, is_shared: bool = False, is_optional: bool = False) -> None:
        if name in self._entries:
            raise ValueError(f"the trainer already has a part named {name!r}; choose another name")
        self._entries[name] = _Entry(part, is_shared, is_optional)

    def state(self, shared: bool) -> dict[str, Any]:
        return {name: entry.part.state_dict() for name, entry in self._entries.items() if entry.is_shared == shared}

    def load(self, state: Mapping[str, Any], may_be_dropped: Sequence[str]) -> None:
        if unknown := sorted(state.keys() - self._entries.keys() - set(may_be_dropped)):
            raise ValueError(f"It holds {', '.join(unknown)}, which this run no longer has.")
        if missing := [name for name, entry in self._entries.items() if not (name in state or entry.is_optional)]:
            raise ValueError(f"It holds no {', '.join(missing)}.")
        for name, entry in self._entries.items():
            if name in state:
                entry.part.load_state_dict(state[name])
            elif name not in may_be_dropped:
                notify(f"Note: the checkpoint holds no state for the {name}, which starts from scratch.")

    def for_other_ranks(self, ranks: Sequence[Mapping[str, Any]], rank: int) -> dict[str, Any]:
        """This rank's own state, from a job with another number of ranks. Most parts take that of one old rank."""
        own = dict(ranks[rank % len(ranks)])
        for name in own.keys() & self.keys():
            if hasattr(self[name], "for_other_ranks"):
                own[name] = self[name].for_other_ranks([old[name] for old in ranks], rank)
        return own


class RandomState:
    """PyTorch's global generators, on the CPU and on the device."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def state_dict(self) -> dict[str, Tensor]:
        kind = self._device.type
        on_device = {kind: getattr(torch, kind).get_rng_state(self._device)} if kind in ("cuda", "mps") else {}
        return {"cpu": torch.get_rng_state(), **on_device}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        if "cpu" in state:
            torch.set_rng_state(state["cpu"])
        if self._device.type != "cpu" and self._device.type in state:
            getattr(torch, self._device.type).set_rng_state(state[self._device.type], self._device)

    def for_other_ranks(self, states: Sequence[Any], rank: int) -> dict[str, Tensor]:
        """No old state is taken over, since two ranks that took the same one would draw the same numbers."""
        return {}


def tensors_in(state: Any) -> list[Tensor]:
    if isinstance(state, Mapping | list | tuple):
        return [
            tensor for item in (state.values() if isinstance(state, Mapping) else state) for tensor in tensors_in(item)
        ]
    return [state] if isinstance(state, Tensor) else []
