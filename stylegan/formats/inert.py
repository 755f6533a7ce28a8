"""Parses a pickle into a description of the calls that it asks for, without making any of them."""

import io
import pickle
import pickletools
from typing import Any, ClassVar, Self

STORED_APART = "persistent id"
"""The name of the `Call` that stands for an object stored outside the pickle, such as a tensor's data."""


class Call:
    """A call of the global `name`, with the items, elements and state that the pickle then gave to the result.

    Each global is represented by a new subclass, so a pickle that modifies it affects nothing else.
    """

    name: ClassVar[str]
    args: tuple[Any, ...]
    items: list[tuple[Any, Any]]
    elements: list[Any]
    state: Any

    def __new__(cls, *args: Any, **_keywords: Any) -> Self:
        self = super().__new__(cls)
        self.args, self.items, self.elements, self.state = args, [], [], None
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items.append((key, value))

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def append(self, element: Any) -> None:
        self.elements.append(element)


class _Parser(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Call]:
        module = module.replace("numpy.core.", "numpy._core.").replace("__builtin__", "builtins")
        return _global(f"{module}.{name}")

    def persistent_load(self, identifier: Any) -> Call:
        return _global(STORED_APART)(identifier)


def parse(file: io.BytesIO) -> Any:
    """Parse the next pickle in `file` into built-in values and `Call` objects."""
    _check_sizes(file)
    return _Parser(file, encoding="latin-1").load()  # Python 2 wrote bytes as text.


def _global(name: str) -> type[Call]:
    return type("Global", (Call,), {"name": name})


def _check_sizes(file: io.BytesIO) -> None:
    """Check the opcodes first, because the unpickler allocates whatever a length or a memo index claims."""
    start, length = file.tell(), file.seek(0, io.SEEK_END)
    file.seek(start)
    for opcode, argument, _ in pickletools.genops(file):
        if opcode.name in ("PUT", "LONG_BINPUT", "FRAME") and int(argument or 0) > length:
            raise ValueError("it claims more data than it has")
        if opcode.name.startswith("EXT"):  # These would hand out real objects that an earlier pickle had looked up.
            raise ValueError("it uses extension codes")
    file.seek(start)
