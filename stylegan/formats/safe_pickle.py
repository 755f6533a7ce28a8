"""Reads pickles without running anything that they name or contain.

An allow-list on `pickle.Unpickler` is not enough: tensors are stored as nested pickles that PyTorch opens without one,
and NumPy builds object arrays on request. So `inert` parses the file without calling anything, and this module carries
out only the calls that it knows.
"""

import io
import re
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

from dnnlib import EasyDict
from stylegan.formats.inert import Call, parse

Builders = Mapping[str, Callable[..., Any]]
"""For each global that a pickle may call, the function to call instead. Any pickled state is passed as `state`."""

_TYPE_NAMES = r"numpy\.ndarray|torch\.\w+Storage"  # These globals are only ever passed to builders, never called.
# The results may total this many times the file's size, since the same data can be held as text, bytes, a storage and a
# tensor. A file that needs more is repeating its data to exhaust the memory.
_GROWTH = 8


class ForeignGlobal(Exception):
    """The pickle names a function or class that has no builder. The message is that name."""


class Evaluator:
    """Turns a parsed pickle into objects with `builders`. The file's `size` in bytes bounds the memory used."""

    def __init__(self, builders: Builders, size: int) -> None:
        self._builders, self._allowance = builders, _GROWTH * size
        self._done: dict[int, tuple[Any, Any]] = {}

    def __call__(self, node: Any) -> Any:
        if isinstance(node, type) and issubclass(node, Call) and not re.fullmatch(_TYPE_NAMES, node.name):
            raise ForeignGlobal(node.name)
        if not isinstance(node, Call | dict | list | tuple):
            return node
        if id(node) not in self._done:
            if isinstance(node, dict):
                result: Any = {self(key): self(value) for key, value in node.items()}
            else:
                result = self._call(node) if isinstance(node, Call) else type(node)(map(self, node))
            self._done[id(node)] = result, node  # Holding the node keeps its id from being used again.
        return self._done[id(node)][0]

    def _call(self, node: Call) -> Any:
        if node.name not in self._builders:
            raise ForeignGlobal(node.name)
        state = {} if node.state is None else {"state": self(node.state)}
        result = self._builders[node.name](*self(node.args), **state)
        if node.elements or (node.items and not isinstance(result, dict)):
            raise ValueError(f"it adds items to a {node.name}")
        if node.items:
            result.update(self(node.items))
        self._allowance -= len(result) if isinstance(result, bytes) else getattr(result, "nbytes", 0)
        if self._allowance < 0:
            raise ValueError("it claims more data than it has")
        return result


def load_data(file: IO[bytes]) -> Any:
    """Load a pickle that holds only built-in values and NumPy arrays."""
    data = file.read()
    return Evaluator(DATA, len(data))(parse(io.BytesIO(data)))


def _dtype(code: str, *_flags: Any, state: tuple[Any, ...]) -> np.dtype:
    if not re.fullmatch(r"[<>|=][biuf]\d+", state[1] + code):
        raise ValueError(f"NumPy type {code!r} is not a number")
    return np.dtype(state[1] + code)


def _array(data: bytes | str, dtype: np.dtype, shape: Any, order: Any) -> np.ndarray:
    if not isinstance(dtype, np.dtype):
        raise ValueError("an array has no type")
    data = data.encode("latin-1") if isinstance(data, str) else data
    return np.frombuffer(data, dtype).reshape(shape, order=order).copy()


def _reconstructed_array(*_placeholder: Any, state: tuple[Any, ...]) -> np.ndarray:
    _version, shape, dtype, fortran, data = state
    return _array(data, dtype, shape, "F" if fortran else "C")


DATA: Builders = {
    "dnnlib.util.EasyDict": lambda state=None: EasyDict(),
    "collections.OrderedDict": lambda items=(), state=None: OrderedDict(items),
    "builtins.set": set,
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, _encoding: text.encode("latin-1"),  # Protocol 2 stores bytes this way.
    "numpy.dtype": _dtype,
    "numpy._core.multiarray._reconstruct": _reconstructed_array,
    "numpy._core.multiarray.scalar": lambda dtype, data: _array(data, dtype, (), "C").item(),
    "numpy._core.numeric._frombuffer": _array,
}
