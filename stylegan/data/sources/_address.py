"""Parses the extras in a `--data` value: an array or a column after `#`, and a range of shards in braces."""

import os
import re
from typing import NamedTuple

_RANGE = re.compile(r"\{(\d{1,6})\.\.(\d{1,6})\}")
_URL_WITH_PARTS = re.compile(r"hf://.*|.*\.(npz|h5|hdf5?|parquet|arrow)(\?.*)?", re.IGNORECASE)


class Choice(NamedTuple):
    """The arrays or columns that the user has named, as in `faces.h5#photos,ages`."""

    pictures: str | None = None
    labels: str | None = None

    def __str__(self) -> str:
        return f"#{self.pictures or ''}{f',{self.labels}' if self.labels else ''}" if any(self) else ""


def split_choice(data: str) -> tuple[str, Choice]:
    """Split off the part after `#`. In the name of a file that exists, `#` is an ordinary character."""
    base, _, names = data.rpartition("#")
    if "://" in data:
        has_choice = bool(_URL_WITH_PARTS.fullmatch(base))
    else:
        has_choice = not os.path.lexists(data) and os.path.lexists(os.path.expanduser(base))  # noqa: PTH111
    if not has_choice:
        return data, Choice()
    pictures, _, labels = names.partition(",")
    return base, Choice(pictures.strip() or None, labels.strip() or None)


def expand_range(data: str) -> list[str]:
    """Return the names that `a-{000..012}.tar` stands for, or an empty list if there is no range."""
    if os.path.lexists(data) or not (found := _RANGE.search(data)):
        return []
    numbers = range(int(found[1]), int(found[2]) + 1)
    return [f"{data[: found.start()]}{number:0{len(found[1])}d}{data[found.end() :]}" for number in numbers]
