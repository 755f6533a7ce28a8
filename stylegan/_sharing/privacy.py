"""Removing local paths, and other text that may reveal the author's machine, from a snapshot."""

import copy
import numbers
from collections.abc import Mapping
from pathlib import PurePath, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
from torch import Tensor, nn

from dnnlib.notices import notify, some_of
from stylegan._protocol import FROM_DATA
from stylegan.networks.arguments import is_standard

WITHHELD = "(withheld)"

# A dataset class or a fork may keep a path under any key, so text is kept only under keys that are known to hold none.
_HARMLESS_KEYS = {
    "attributes",
    "class_name",
    "class_order",
    "fallback_resolution",
    "label_columns",
    "padding",
    "resolution",
    "transform",
    "window",
}
_PUBLIC_DATA = ("hf://datasets/", "torchvision:")


def without_paths(contents: Mapping[str, Any]) -> dict[str, Any]:
    """A snapshot with the same networks and numbers, and `WITHHELD` in place of any text that may be a path or URL."""
    cleaned = {key: _cleaned(key, value) for key, value in contents.items()}
    if names := [str(key) for key in cleaned if key != "training_set_kwargs" and _is_withheld(cleaned[key])]:
        notify(
            f"Note: text in {some_of(names)} was left out, since it may hold local paths. stylegan convert keeps it."
        )
    return cleaned


def _is_withheld(value: Any) -> bool:
    if isinstance(value, nn.Module):
        return any(item is WITHHELD for part in value.modules() for item in vars(part).values())
    if isinstance(value, dict | list | tuple):
        return any(map(_is_withheld, value.values() if isinstance(value, dict) else value))
    return value is WITHHELD


def is_public_data(path: object) -> bool:
    """Return whether a dataset's `path` names a public dataset, and so reveals nothing about the machine."""
    return isinstance(path, str) and path.startswith(_PUBLIC_DATA)


def _cleaned(key: object, value: Any) -> Any:
    if isinstance(value, nn.Module):
        return _cleaned_network(value)
    if value is None or isinstance(value, numbers.Number | Tensor) or key in _HARMLESS_KEYS:
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return value
    if isinstance(value, Mapping):
        return {name: _cleaned(name, item) for name, item in value.items() if not _has_path(name)}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_cleaned(key, item) for item in value)
    is_kept = is_public_data(value) or (key == "labels" and isinstance(value, str) and value == "folders")
    return value if is_kept else WITHHELD


def _cleaned_network(network: nn.Module) -> nn.Module:
    """Withhold paths that scripts have attached to a network, as in `G.source = path`.

    A network of the user's own class is left as it is, because it may need its paths.
    """
    if not is_standard(network) or not any(map(_attributes_with_paths, network.modules())):
        return network
    network = copy.deepcopy(network)
    for part in network.modules():
        vars(part).update(dict.fromkeys(_attributes_with_paths(part), WITHHELD))
    return network


def _attributes_with_paths(module: nn.Module) -> list[str]:
    """List the module's public attributes that contain a path. Class names are exempt, as they may have slashes."""
    names = (name for name in vars(module) if not name.startswith("_") and name not in FROM_DATA)
    return [name for name in names if _has_path(vars(module)[name])]


def _has_path(value: object) -> bool:
    if isinstance(value, Mapping):
        return _has_path(list(value.items()))
    if isinstance(value, list | tuple | set):
        return any(map(_has_path, value))
    if isinstance(value, str):
        return len(PurePosixPath(value).parts) > 1 or len(PureWindowsPath(value).parts) > 1
    return isinstance(value, PurePath)
