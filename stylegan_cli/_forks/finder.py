"""The import hook, which decides for each module whether it is the fork's, ours, or patched after it has loaded."""

import functools
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

from stylegan_cli._forks import KEPT_VARIABLE, OPERATORS, ROOT, patches, private_copy
from stylegan_cli._forks.operators import Replacement

# Some forks keep `torch_utils` inside a package of their own.
_REPLACED = re.compile(rf"(?:.+\.)?(torch_utils\.(?:custom_ops|ops\.(?:{'|'.join(OPERATORS)})))")
_MISC = re.compile(r"(?:.+\.)?torch_utils\.misc")
_INSTALLED_NAMES = {"dnnlib", "legacy", "metrics", "projector", "torch_utils", "training"}


class Finder:
    """The import hook. It is the first entry of `sys.meta_path`."""

    def __init__(self) -> None:
        self._kept = os.environ.get(KEPT_VARIABLE, "").split(",")
        scripts = ROOT.glob("*.py") if (ROOT / "train.py").exists() else ()  # A checkout has them on the path too.
        self._shared_names = _INSTALLED_NAMES | {script.stem for script in scripts}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] == private_copy.PACKAGE:
            return private_copy.find_spec(name)
        if name in self._shared_names:
            return _forks_own(name)
        if name == "torch.optim":
            return _followed_by(patches.patch_adam, PathFinder.find_spec(name, path))
        if name == "torch.utils.data":
            return _followed_by(patches.patch_base_sampler, PathFinder.find_spec(name, path))
        if _MISC.fullmatch(name) and "sampler" not in self._kept:
            return _followed_by(patches.replace_sampler, _unless_ours(PathFinder.find_spec(name, path)))
        match = _REPLACED.fullmatch(name)
        if not match or name.rpartition(".")[2] in self._kept:
            return None
        theirs = _unless_ours(PathFinder.find_spec(name, path))
        return theirs and importlib.util.spec_from_loader(name, Replacement(theirs, match[1]))


def _unless_ours(spec: ModuleSpec | None) -> ModuleSpec | None:
    """A script with no `torch_utils` of its own imports ours, where there is nothing to replace."""
    is_ours = not spec or not spec.origin or Path(spec.origin).resolve().is_relative_to(ROOT / "torch_utils")
    return None if is_ours else spec


def _forks_own(name: str) -> ModuleSpec | None:
    """Find the fork's module. Python would prefer ours if the fork's comes later on the path or has no __init__.py."""
    spec = PathFinder.find_spec(name, [entry for entry in sys.path if Path(entry).resolve() != ROOT])
    if spec and spec.origin is None:
        spec.submodule_search_locations = folders = list(spec.submodule_search_locations or ())
        if not any(any(Path(folder).rglob("*.py")) for folder in folders):  # Such as a `metrics` folder of results.
            return None
    return spec


def _followed_by(patch: Callable[[ModuleType], None], spec: ModuleSpec | None) -> ModuleSpec | None:
    if spec and isinstance(spec.loader, SourceFileLoader):
        load = spec.loader.exec_module

        @functools.wraps(load)
        def load_and_patch(module: ModuleType) -> None:
            load(module)
            patch(module)

        spec.loader.exec_module = load_and_patch  # type: ignore[method-assign]
    return spec
