"""Warnings about labels that can be used, but are probably not what the user meant."""

import difflib
import re

import numpy as np

from dnnlib.notices import some_of
from stylegan._attributes import folded, is_raw
from stylegan.data.labels import Labels

_RARE = 0.1  # A class is rare below this fraction of the size of a similarly named class, or of the average class.
_LARGE = 50
_MOST_COMPARED = 1000


def label_warnings(labels: Labels) -> list[str]:
    if labels.values.ndim == 1:
        counts = np.bincount(labels.values)
        return _class_warnings(labels.class_names or list(map(str, range(len(counts)))), counts, "class")
    found, start = [], 0
    for attribute in labels.attributes or ():
        names = attribute.get("classes", [""])
        columns, start = labels.values[:, start : start + len(names)], start + len(names)
        if "classes" in attribute:
            found += _class_warnings(names, columns.sum(0).astype(int), attribute["name"])
        elif "is_raw" not in attribute:
            found += _outliers(attribute["name"], columns[:, 0] * attribute["std"] + attribute["mean"])
    if (labels.values == labels.values[0]).all() and len(labels.values) > 1:
        found.append("Warning: all images have the same label, so there is nothing to learn from it.")
    if labels.attributes and is_raw(labels.attributes) and (largest := np.abs(labels.values).max()) > _LARGE:
        found.append(
            f"Warning: the labels hold numbers as large as {largest:g}, which drown out the others. Scale them to "
            "about 1, or put them in a table for --labels, whose numbers are standardised."
        )
    return found


def _class_warnings(names: list[str], counts: np.ndarray, what: str) -> list[str]:
    used, found = np.flatnonzero(counts), []
    if empty := [names[number] for number in np.flatnonzero(counts == 0)[:_MOST_COMPARED]]:
        advice = "Number the classes from 0, without gaps" if empty[0].isdecimal() else "Add some, or drop the name"
        found.append(f"Warning: no image has the {what} {some_of(empty)}, so that will not be learned. {advice}.")
    if len(used) == 1:
        found.append(f"Warning: all images have the {what} {names[used[0]]}, so there is nothing to learn from it.")
    elif len(used) > 3 and np.median(counts[used]) == 1:
        found.append(f"Warning: nearly every image has a {what} of its own. Those look like names, not labels.")
    elif alike := _similar_names({names[number]: int(counts[number]) for number in used[:_MOST_COMPARED]}):
        found.append(f"Warning: these may be one {what}, spelt in two ways: {some_of(alike)}. If so, merge them.")
    elif rare := [names[n] for n in used if counts[n] <= min(2, _RARE * counts[used].mean())]:
        found.append(f"Warning: the {what} {some_of(rare)} has only an image or two. Check for a typo, or add more.")
    return found


def _similar_names(counts: dict[str, int]) -> list[str]:
    """Find names that differ only in case, spacing or a plural s, and rare names that resemble a common one."""
    pairs, seen = [], dict[str, str]()
    for name, count in counts.items():
        core = re.sub(r"[\s_.-]+|s$", "", folded(name)) if len(name) > 1 and not re.search(r"\d", name) else name
        common = [other for other, more in counts.items() if count <= _RARE * more and not other.isdecimal()]
        close = [seen[core]] if core in seen else difflib.get_close_matches(name, common, 1, 0.65)
        pairs += [f"{other!r} and {name!r}" for other in close]
        seen.setdefault(core, name)
    return pairs


def _outliers(name: str, values: np.ndarray) -> list[str]:
    """Warn about a value far from the rest, such as 999 for "unknown" or a number that lost its decimal mark."""
    low, middle, high = np.quantile(values, [0.1, 0.5, 0.9], method="nearest")
    furthest = values[np.abs(values - middle).argmax()]
    if high > low and abs(furthest - middle) > 5 * (high - low):
        return [f"Warning: {name} is mostly from {low:.5g} to {high:.5g}, but also {furthest:.5g}. Check for a typo."]
    return []
