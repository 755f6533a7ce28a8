"""Our `torch_utils` and `dnnlib` under other names, so that they and the fork's can live in one process."""

import ast
import importlib
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType

from stylegan_cli._forks import ROOT

PACKAGE = "_stylegan_evergreen"
_RENAMED = ("dnnlib", "torch_utils")


def ours(name: str) -> ModuleType:
    """Our module that is usually called `name`."""
    return importlib.import_module(f"{PACKAGE}.{name}")


def find_spec(name: str) -> ModuleSpec | None:
    """For `PACKAGE` and the modules below it."""
    if name == PACKAGE:
        return ModuleSpec(name, None, is_package=True)
    spec = PathFinder.find_spec(name, [str(ROOT.joinpath(*name.split(".")[1:-1]))])
    if spec and spec.origin:
        spec.loader = _RenamingLoader(name, spec.origin)
    return spec


class _RenamingLoader(SourceFileLoader):
    """Points a module's imports at the private copy. It bypasses the bytecode cache, which has the usual names."""

    def get_code(self, fullname: str) -> CodeType:
        tree = ast.parse(self.get_data(self.path), self.path)
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] in _RENAMED:
                node.module = f"{PACKAGE}.{node.module}"
        return compile(tree, self.path, "exec", dont_inherit=True)
