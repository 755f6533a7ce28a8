"""Reads network pickles without running anything that they name or contain.

An allow-list on `pickle.Unpickler` would not do: tensors are stored as nested pickles that PyTorch opens without one,
and NumPy builds object arrays on request. So the file is parsed inertly, and each known call is carried out here.
"""

import io
import math
import re
from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor, nn

from dnnlib import EasyDict
from stylegan.formats.inert import Call, parse
from torch_utils import persistence

_STORAGE_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "torch.FloatStorage": torch.float32,
    "torch.DoubleStorage": torch.float64,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}


def load(file: IO[bytes]) -> Any:
    """The object in `file`. Tensors come back on the CPU."""
    return _evaluate(parse(file, _BUILDERS), {})


def load_data(file: IO[bytes]) -> Any:
    """Like `load`, for a pickle of built-in values and arrays."""
    return _evaluate(parse(file, [name for name in _BUILDERS if not name.startswith("torch")]), {})


def _evaluate(node: Any, done: dict[int, Any]) -> Any:
    if not isinstance(node, Call | dict | list | tuple):
        return node
    if id(node) not in done:
        if isinstance(node, dict):
            result: Any = {_evaluate(key, done): _evaluate(value, done) for key, value in node.items()}
        elif isinstance(node, Call):
            state = {} if node.state is None else {"state": _evaluate(node.state, done)}
            result = _BUILDERS[node.name](*_evaluate(node.args, done), **state)
            for key, value in _evaluate(node.items, done):
                result[key] = value
        else:
            result = type(node)(_evaluate(item, done) for item in node)
        done[id(node)] = result
    return done[id(node)]


def _storage(blob: bytes) -> Tensor:
    """The elements of a storage in `torch.save`'s first format: five pickles, a count, and the data."""
    stream = io.BytesIO(blob)
    magic, _version, system, identifier, _keys = (parse(stream, _STORAGE_TYPES) for _ in range(5))
    dtype, count = _STORAGE_TYPES[identifier[1].name], int.from_bytes(stream.read(8), "little")
    data = bytearray(memoryview(blob)[stream.tell() :])
    if magic != _STORAGE_MAGIC or not system["little_endian"] or len(data) != count * dtype.itemsize:
        raise ValueError("a tensor's data does not match its header")
    return torch.frombuffer(data, dtype=dtype) if count else torch.empty(0, dtype=dtype)


def _tensor(storage: Tensor, offset: int, size: Any, stride: Any, requires_grad: bool, *_hooks: Any) -> Tensor:
    if math.prod(size) > len(storage):
        raise ValueError("a tensor claims more elements than are stored")
    return storage.as_strided(size, stride, offset).clone().requires_grad_(requires_grad)


def _dtype(code: str, *_flags: Any, state: tuple[Any, ...]) -> np.dtype:
    if not re.fullmatch(r"[biuf]\d+", code):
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


_BUILDERS: dict[str, Callable[..., Any]] = {
    "torch_utils.persistence._reconstruct_persistent_obj": persistence._reconstruct_persistent_obj,
    "dnnlib.util.EasyDict": lambda state=None: EasyDict(),
    "collections.OrderedDict": lambda items=(), state=None: OrderedDict(items),
    "builtins.set": set,
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, _encoding: text.encode("latin-1"),  # How protocol 2 spells bytes.
    "torch.storage._load_from_bytes": _storage,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda data, requires_grad, _hooks: nn.Parameter(data, requires_grad),
    "numpy.dtype": _dtype,
    "numpy.ndarray": lambda: None,  # Only ever an argument of the next.
    "numpy._core.multiarray._reconstruct": _reconstructed_array,
    "numpy._core.multiarray.scalar": lambda dtype, data: _array(data, dtype, (), "C").item(),
    "numpy._core.numeric._frombuffer": _array,
}
