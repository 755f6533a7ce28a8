"""Takes the names of folders as classes."""

import itertools
import posixpath
import re
from collections.abc import Sequence

from dnnlib.errors import InputError
from dnnlib.notices import some_of
from stylegan.data._label_values import Labels, Unlabelled, from_names, in_order, nfc

_SPLIT = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval|hold_?out)([ _-]?(set|data|images|\d+))?", re.I)
# The second form matches a camera's folders, such as 100CANON.
_SHARD = re.compile(r"(shard|part|chunk|batch)[ _-]?\d+|[1-9]\d\d[A-Z_]{5}", re.I)


def common_folder(names: Sequence[str]) -> str:
    """Return the deepest folder that holds all the files, with a trailing slash, or an empty string."""
    folder = posixpath.commonprefix([min(names), max(names)]).rpartition("/")[0] if names else ""
    return folder and folder + "/"


def from_folders(names: Sequence[str], where: str, rules: int = 2) -> Labels | None:
    """Take the topmost folders that differ between the images as classes, or return `None` if there are none.

    Splits such as `train` and `test` are looked into, and shards such as `part-01` raise `Unlabelled`. With `rules=1`,
    as in the first release, the topmost folders are always the classes, in alphabetical order.
    """
    if not (folders := _topmost_folders(names, where)):
        return None
    if rules < 2:
        return from_names(folders, sorted(set(map(nfc, folders))))
    distinct, advice = sorted(set(folders)), "If they are classes, give --labels=folders."
    if all(map(_SPLIT.fullmatch, distinct)):
        depth = len(common_folder(names))
        within = [name[depth:].partition("/")[2] for name in names]
        if not (labels := from_folders(within, where)):
            raise Unlabelled(f"In {where}, {some_of(distinct)} look like splits, with no classes inside. {advice}")
        note = f"Note: {some_of(distinct)} are taken for splits, whose folders are the classes. All are trained on."
        return labels._replace(notes=[note, *labels.notes])
    if all(map(_SHARD.fullmatch, distinct)) or _are_numbered_shards(names, folders):
        raise Unlabelled(f"In {where}, the folders {some_of(distinct)} look like shards, not classes. {advice}")
    labels = _numbered_by_value(folders)
    if len(splits := list(filter(_SPLIT.fullmatch, distinct))) > 1:
        note = f"Warning: {some_of(splits)} are read as classes, but look like splits. Give --data one of them."
        return labels._replace(notes=[note])
    return labels


def from_topmost_folders(names: Sequence[str], where: str) -> Labels:
    """Take the topmost folders as classes, even if they look like splits or shards."""
    if not (folders := _topmost_folders(names, where)):
        raise InputError(f"{where} has no folders that tell its images apart. Sort them into a folder for each class.")
    return _numbered_by_value(folders)


def _topmost_folders(names: Sequence[str], where: str) -> list[str] | None:
    depth = len(common_folder(names))
    folders = [name[depth:].partition("/")[0] if "/" in name[depth:] else "" for name in names]
    if len(set(folders) - {""}) < 2:
        return None
    if loose := [name for name, folder in zip(names, folders, strict=True) if not folder]:
        raise Unlabelled(f"In {where}, no class folder holds {some_of(loose)}. Move each into the folder of its class.")
    return folders


def _are_numbered_shards(names: Sequence[str], folders: Sequence[str]) -> bool:
    """Whether folders such as 00000 and 01000 hold consecutive runs of numbered files, unlike class folders."""
    if not all(re.fullmatch(r"\d{4,}", folder) for folder in set(folders)) or not min(folders).startswith("00"):
        return False
    spans: dict[str, tuple[int, int]] = {}
    for name, folder in zip(names, folders, strict=True):
        if not (digits := re.search(r"(\d{1,20})(\.\w+)?$", name)):
            return False
        span = (*spans.get(folder, ()), int(digits[1]))
        spans[folder] = min(span), max(span)
    return all(spans[one][1] < spans[following][0] for one, following in itertools.pairwise(sorted(spans)))


def _numbered_by_value(folders: Sequence[str]) -> Labels:
    labels = from_names(folders, order := in_order(map(nfc, folders)))
    if all(map(str.isdecimal, order)) and (moved := [(n, name) for n, name in enumerate(order) if int(name) != n]):
        number, name = moved[0]
        note = f"Note: classes count from 0, so the folder {name} is class {number}. --class={name} means the folder."
        return labels._replace(notes=[note])
    return labels
