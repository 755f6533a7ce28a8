"""One of our modules in the place of the fork's, with whatever the fork has added to its own."""

import ast
import functools
import importlib.abc
import importlib.util
import inspect
import symtable
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from stylegan_cli._forks import say
from stylegan_cli._forks.private_copy import ours


class Replacement(importlib.abc.Loader):
    """Loads our module called `our_name` where `theirs` was asked for.

    It is our module itself rather than a copy, since scripts assign to `conv2d_gradfix.enabled` and the like.
    """

    def __init__(self, theirs: ModuleSpec, our_name: str) -> None:
        self._spec, self._file, self._our_name = theirs, str(theirs.origin), our_name
        self._keep = f"--keep={our_name.rpartition('.')[2]}"

    def exec_module(self, module: ModuleType) -> None:
        source = importlib.util.decode_source(Path(self._file).read_bytes())
        self._names = _defined_names(source, self._file)
        self._ours = sys.modules[self._spec.name] = ours(self._our_name)
        self._functions = {
            name: value
            for name, value in vars(self._ours).items()
            if inspect.isfunction(value) and name in self._names and not name.startswith("_")
        }
        for function in self._functions.values():
            if function.__module__ == self._ours.__name__:
                function.__module__ = self._spec.name  # A snapshot that refers to it must open without this command.
        vars(self._ours)["__getattr__"] = self._addition
        say(f"replaced {self._spec.name}")
        self._warn_of_other_parameters(ast.parse(source))

    def _warn_of_other_parameters(self, tree: ast.Module) -> None:
        for node in tree.body:
            if isinstance(node, ast.FunctionDef) and node.name in self._functions:
                known = inspect.signature(self._functions[node.name]).parameters
                theirs = [parameter.arg for parameter in (*node.args.args, *node.args.kwonlyargs)]
                if unknown := [name for name in theirs if name not in known]:
                    say(
                        f"Warning: the fork's {self._spec.name}.{node.name} takes {', '.join(unknown)}, and ours does "
                        f"not. {self._keep}, before the script's name, leaves that module as it is."
                    )

    def _addition(self, name: str) -> Any:
        """Look up a name that only the fork's module has. That module is run only now, since it may fail to import."""
        if name not in self._names or name.startswith("__"):
            raise AttributeError(f"module {self._spec.name!r} has no attribute {name!r}")
        try:
            theirs = self._theirs
        except Exception as error:
            raise ImportError(
                f"The script needs {name} from {self._file}, which stylegan run has no replacement for, and that file "
                f"cannot be imported: {error!r}. Fix the file, or move {name} to a module of its own."
            ) from error
        say(f"kept the fork's {self._spec.name}.{name}, which we do not have")
        return getattr(theirs, name)

    @functools.cached_property
    def _theirs(self) -> ModuleType:
        module = importlib.util.module_from_spec(self._spec)
        assert self._spec.loader
        self._spec.loader.exec_module(module)
        vars(module).update(self._functions)  # What the fork has added is then built on our operators too.
        return module


def _defined_names(source: str, file: str) -> set[str]:
    symbols = symtable.symtable(source, file, "exec").get_symbols()
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
