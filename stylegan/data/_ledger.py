"""A ledger records the outcome of reading each image, so that only new and changed images are read again."""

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
        ("state", "<u8"),  # The image's fingerprint, from `Source.picture_states`.
        ("outcome", "<i4"),  # An index into `outcomes`, or -1 if the image has not been read yet.
        ("row", "<i8"),  # The image's position in the file of prepared pixels.
        ("hashes", "<u8", 2),  # The hashes of its file and of its pixels.
        ("levels", "u1", 3),  # Its dark level, its bright level, and the widest spread of any channel.
    ]
)


class Ledger:
    """`entries` has a record for each image, which refers to one of the distinct `outcomes`.

    An outcome is a string with the reason why the image cannot be used, or else a tuple: its header in a survey, or
    the conversions that it needed in decoding.
    """

    def __init__(self, states: np.ndarray) -> None:
        self.entries = np.zeros(len(states), _ENTRY)
        self.entries["state"], self.entries["outcome"] = states, -1
        self.outcomes: list[Any] = []
        self.metadata: dict[str, Any] = {}  # Further JSON data that is saved with the ledger.
        self.is_saved = False
        self._numbers: dict[Any, int] = {}

    @classmethod
    def blank(cls, count: int) -> Self:
        return cls(np.zeros(count, np.uint64))

    @classmethod
    def load(cls, path: Path, states: np.ndarray) -> Self:
        """Return a ledger for images with these `states`, filled in from the file. A damaged file is ignored."""
        ledger = cls(states)
        with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as file:
            stored, (outcomes, metadata) = file["entries"], json.loads(file["record"].tobytes())
            ledger._merge(stored, list(map(_as_tuples, outcomes)), metadata)
        return ledger

    def _merge(self, stored: np.ndarray, outcomes: list[Any], metadata: dict[str, Any]) -> None:
        states, self.metadata = self.entries["state"], metadata
        self.is_saved = np.array_equal(states, stored["state"])
        if self.is_saved:
            self.entries = stored
        else:
            order = stored["state"].argsort()
            nearest = order[np.searchsorted(stored["state"], states, sorter=order).clip(max=len(order) - 1)]
            is_known = stored["state"][nearest] == states
            self.entries[is_known] = stored[nearest[is_known]]
        numbers = np.full(len(outcomes) + 1, -1)  # The extra element maps -1, for unread images, to itself.
        for old in np.unique(self.entries["outcome"]).tolist():
            # Damaged members are read again, since an intact copy of the archive would give them the same states.
            if old >= 0 and not str(outcomes[old]).startswith(DAMAGED_IN_ARCHIVE):
                numbers[old] = self._number(outcomes[old])
        self.entries["outcome"] = numbers[self.entries["outcome"]]

    def save(self, path: Path) -> None:
        record = np.frombuffer(json.dumps([self.outcomes, self.metadata]).encode(), np.uint8)
        with atomic_write(path) as file:
            np.savez(file, entries=self.entries, record=record)

    def enter(self, index: int, outcome: Any, **fields: Any) -> None:
        self.entries["outcome"][index], self.is_saved = self._number(outcome), False
        for name, value in fields.items():
            self.entries[name][index] = value

    def unread(self) -> np.ndarray:
        return np.flatnonzero(self.entries["outcome"] < 0)

    def usable(self) -> np.ndarray:
        return np.flatnonzero(self.each([not isinstance(outcome, str) for outcome in self.outcomes], False))

    def skipped(self) -> dict[int, str]:
        indices = np.flatnonzero(self.each([isinstance(outcome, str) for outcome in self.outcomes], False))
        return {index: self.outcomes[self.entries["outcome"][index]] for index in indices.tolist()}

    def tally(self) -> Counter[Any]:
        """Count the outcomes of the usable images, in the order in which they first occur."""
        numbers, firsts, counts = np.unique(self.entries["outcome"][self.usable()], True, return_counts=True)
        return Counter({self.outcomes[numbers[i]]: int(counts[i]) for i in firsts.argsort()})

    def each(self, values: list[Any], unread: Any) -> np.ndarray:
        """Expand one value for each outcome into one for each image. Unread images get `unread`."""
        return np.array([*values, unread])[self.entries["outcome"]]

    def _number(self, outcome: Any) -> int:
        if outcome not in self._numbers:
            self._numbers[outcome] = len(self.outcomes)
            self.outcomes.append(outcome)
        return self._numbers[outcome]


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
