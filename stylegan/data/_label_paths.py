"""Matches the paths in a label file to the images of a dataset, however the paths are written."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from dnnlib.errors import InputError
from dnnlib.notices import some_of
from stylegan._attributes import folded
from stylegan.data.codecs import is_picture

# To JSON, the single backslash in "cats\tom.png" begins a tab.
_SEPARATORS = str.maketrans({"\\": "/", "\b": "/b", "\f": "/f", "\n": "/n", "\r": "/r", "\t": "/t"})


def key(name: str) -> str:
    """Normalise a path. Windows writes backslashes, and macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name.translate(_SEPARATORS).removeprefix("./"))


def stem(name: str) -> str:
    """Reduce a path to its file name without suffix, letter case or leading zeros, which spreadsheets drop."""
    last = folded(key(name).rpartition("/")[2])
    last = last.rpartition(".")[0] if is_picture(last) else last
    return last.lstrip("0") or last[:1] if last.isdecimal() else last


def match(names: Sequence[str], entries: Sequence[str], where: str, folder: str = "") -> list[str]:
    """Return the entry for each of `names`. `entries` have been normalised by `key`.

    An entry may be relative to `folder`, which holds the label file. It may also have more or fewer leading folders,
    another letter case, or no suffix, as long as that is unambiguous.
    """
    known = set(entries)
    found = [next((k for k in (key(name.removeprefix(folder)), key(name)) if k in known), "") for name in names]
    if all(found):
        return found
    spare = known - set(found)
    by_ending, by_whole = defaultdict(list), defaultdict(list)
    for entry in sorted(spare):
        by_whole[parts := _parts(entry)].append(entry)
        for start in range(1, len(parts)):
            by_ending[parts[start:]].append(entry)
    owners: dict[str, str] = {}
    for index, name in ((index, name) for index, name in enumerate(names) if not found[index]):
        whole = _parts(name.removeprefix(folder))
        forms = whole, (*whole[:-1], stem(name))
        shorter = (by_whole.get(form[start:]) for start in range(len(whole)) for form in forms)
        if (
            candidates := by_whole.get(whole)
            or by_ending.get(whole)
            or by_ending.get(forms[1])
            or next(filter(None, shorter), None)
        ):
            if len(candidates) > 1:
                raise InputError(f"In {where}, {some_of(candidates)} could all mean {name}. Write its path as {name}.")
            if (owner := owners.setdefault(candidates[0], name)) != name:
                raise InputError(f"In {where}, {candidates[0]} could mean {owner} or {name}. Write the whole paths.")
            found[index] = candidates[0]
    if missing := [name for name, entry in zip(names, found, strict=True) if not entry]:
        advice = "Add the missing entries."
        if unused := sorted(spare - owners.keys()):
            advice = f"It has {some_of(unused)}, which no image matches. Correct the paths, or add the missing entries."
        raise InputError(f"{where} has no label for {some_of(missing)}. {advice}")
    return found


def _parts(name: str) -> tuple[str, ...]:
    *folders, last = (folded(part) for part in key(name).split("/"))
    return *filter(None, folders), last if is_picture(last) else stem(last)
