"""Parses a pickle into a description of the calls that it asks for, and makes none of them."""

import pickle
from collections.abc import Container
from typing import IO, Any, ClassVar, Self


class ForeignGlobal(pickle.UnpicklingError):
    """The pickle names a function or class that we do not know. The message is that name."""


class Call:
    """A call of the global `name`, and what the pickle went on to do with the result.

    The global itself is a subclass made for the occasion, so a pickle that tampers with it harms nothing.
    """

    name: ClassVar[str]
    args: tuple[Any, ...]
    items: list[tuple[Any, Any]]
    state: Any

    def __new__(cls, *args: Any) -> Self:
        self = super().__new__(cls)
        self.args, self.items, self.state = args, [], None
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items.append((key, value))

    def __setstate__(self, state: Any) -> None:
        self.state = state


def parse(file: IO[bytes], known: Container[str]) -> Any:
    """The next pickle in `file`, as built-in values and `Call`s. Persistent ids are returned as they are."""

    class Parser(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> type[Call]:
            module = module.replace("numpy.core.", "numpy._core.").replace("__builtin__", "builtins")
            if f"{module}.{name}" not in known:
                raise ForeignGlobal(f"{module}.{name}")
            return type("Global", (Call,), {"name": f"{module}.{name}"})

        def persistent_load(self, identifier: Any) -> Any:
            return identifier

    return Parser(file, encoding="latin-1").load()  # Python 2 wrote bytes as text.
