"""What became of each picture of a source, kept so that only new and changed pictures are read again."""

import contextlib
import json
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any, Self

import numpy as np

from dnnlib.files import atomic_write
from stylegan.data.errors import DAMAGED_IN_ARCHIVE

_ENTRY = np.dtype(
    [
        ("state", "<u8"),  # From `Source.picture_states`.
        ("outcome", "<i4"),  # A place in `outcomes`, or -1 if the picture has not been read yet.
        ("row", "<i8"),  # In the file of prepared pixels.
        ("hashes", "<u8", 2),  # Of its file and of its pixels.
        ("levels", "u1", 3),  # Its dark level, its bright level, and the widest spread of any channel.
    ]
)


class Ledger:
    """`entries` has one record for each picture. An outcome is the reason why it cannot be used, or else a tuple."""

    def __init__(self, states: np.ndarray) -> None:
        self.entries = np.zeros(len(states), _ENTRY)
        self.entries["state"], self.entries["outcome"] = states, -1
        self.outcomes: list[Any] = []
        self.about: dict[str, Any] = {}  # Whatever else is to be saved with it.
        self.is_saved = False
        self._numbers: dict[Any, int] = {}

    @classmethod
    def blank(cls, count: int) -> Self:
        return cls(np.zeros(count, np.uint64))

    @classmethod
    def load(cls, path: Path, states: np.ndarray) -> Self:
        """For pictures in these states, with what the file knows of them. A damaged file knows nothing."""
        ledger = cls(states)
        with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as file:
            stored, (outcomes, about) = file["entries"], json.loads(file["record"].tobytes())
            ledger._take_over(stored, list(map(_as_tuples, outcomes)), about)
        return ledger

    def _take_over(self, stored: np.ndarray, outcomes: list[Any], about: dict[str, Any]) -> None:
        states, self.about = self.entries["state"], about
        self.is_saved = np.array_equal(states, stored["state"])
        if self.is_saved:
            self.entries = stored
        else:
            order = stored["state"].argsort()
            nearest = order[np.searchsorted(stored["state"], states, sorter=order).clip(max=len(order) - 1)]
            is_known = stored["state"][nearest] == states
            self.entries[is_known] = stored[nearest[is_known]]
        numbers = np.full(len(outcomes) + 1, -1)  # The last stands for the pictures that are not known.
        for old in np.unique(self.entries["outcome"]).tolist():
            # A fresh copy of an archive may be sound, though its members are in the same state.
            if old >= 0 and not str(outcomes[old]).startswith(DAMAGED_IN_ARCHIVE):
                numbers[old] = self._number(outcomes[old])
        self.entries["outcome"] = numbers[self.entries["outcome"]]

    def save(self, path: Path) -> None:
        record = np.frombuffer(json.dumps([self.outcomes, self.about]).encode(), np.uint8)
        with atomic_write(path) as file:
            np.savez(file, entries=self.entries, record=record)

    def enter(self, place: int, outcome: Any, **fields: Any) -> None:
        self.entries["outcome"][place], self.is_saved = self._number(outcome), False
        for name, value in fields.items():
            self.entries[name][place] = value

    def unread(self) -> np.ndarray:
        return np.flatnonzero(self.entries["outcome"] < 0)

    def usable(self) -> np.ndarray:
        return np.flatnonzero(self.each([not isinstance(outcome, str) for outcome in self.outcomes], False))

    def skipped(self) -> dict[int, str]:
        places = np.flatnonzero(self.each([isinstance(outcome, str) for outcome in self.outcomes], False))
        return {place: self.outcomes[self.entries["outcome"][place]] for place in places.tolist()}

    def tally(self) -> Counter[Any]:
        """The outcomes of the usable pictures, in the order in which they first occur."""
        numbers, firsts, counts = np.unique(self.entries["outcome"][self.usable()], True, return_counts=True)
        return Counter({self.outcomes[numbers[i]]: int(counts[i]) for i in firsts.argsort()})

    def each(self, values: list[Any], unread: Any) -> np.ndarray:
        """A value for each picture, from one for each outcome."""
        return np.array([*values, unread])[self.entries["outcome"]]

    def _number(self, outcome: Any) -> int:
        if outcome not in self._numbers:
            self._numbers[outcome] = len(self.outcomes)
            self.outcomes.append(outcome)
        return self._numbers[outcome]


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
