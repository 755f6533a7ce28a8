"""Taking what tells of the author's machine out of a snapshot."""

import copy
import numbers
from collections.abc import Mapping
from pathlib import PurePath, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
from torch import Tensor, nn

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
    return {key: _cleaned(key, value) for key, value in contents.items()}


def is_public_data(path: object) -> bool:
    """Whether a dataset's `path` means the same on every machine."""
    return isinstance(path, str) and path.startswith(_PUBLIC_DATA)


def _cleaned(key: object, value: Any) -> Any:
    if isinstance(value, nn.Module):
        return _cleaned_network(value)
    if value is None or isinstance(value, numbers.Number | Tensor) or key in _HARMLESS_KEYS:
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return value
    if isinstance(value, Mapping):
        return {name: _cleaned(name, item) for name, item in value.items() if not _is_path(name)}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_cleaned(key, item) for item in value)
    is_kept = is_public_data(value) or (key == "labels" and isinstance(value, str) and value == "folders")
    return value if is_kept else WITHHELD


def _cleaned_network(network: nn.Module) -> nn.Module:
    """Scripts note things on a network, as in `G.source = path`. A class of the user's own may need its paths."""
    if not is_standard(network) or not any(_is_path(v) for part in network.modules() for v in vars(part).values()):
        return network
    network = copy.deepcopy(network)
    for part in network.modules():
        vars(part).update({name: WITHHELD for name, value in vars(part).items() if _is_path(value)})
    return network


def _is_path(value: object) -> bool:
    if isinstance(value, str):
        return len(PurePosixPath(value).parts) > 1 or len(PureWindowsPath(value).parts) > 1
    return isinstance(value, PurePath)
