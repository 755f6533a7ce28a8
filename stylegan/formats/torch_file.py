"""Reads both formats of `torch.save`, and tensors in plain pickles, without running any code."""

import io
import math
import pickle
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from stylegan.formats.inert import STORED_APART, Call, parse
from stylegan.formats.safe_pickle import DATA, Builders, Evaluator

_MAGIC = 0x1950A86A20F9469CFC6C
# The three pickles with which nearly every file of the legacy format starts. A snapshot holds hundreds of such files.
_SYSTEM = {"protocol_version": 1001, "little_endian": True, "type_sizes": {"short": 2, "int": 4, "long": 4}}
_USUAL_HEADER = b"".join(pickle.dumps(value, 2) for value in (_MAGIC, 1001, _SYSTEM))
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
_MAX_COMPRESSION = 4  # torch.save does not compress, and weights shrink little if another tool does.


def is_torch_file(data: bytes) -> bool:
    """Whether `data` starts like either format of `torch.save`."""
    return data.startswith(b"PK") or _MAGIC.to_bytes(10, "little") in data[:24]


def open_pickle(data: bytes, more: Builders) -> tuple[Any, Evaluator]:
    """Parse a `torch.save` file or a plain pickle. `more` has builders in addition to those for tensors.

    Returns:
        The parsed pickle, and an evaluator that turns any part of it into objects on the CPU.
    """
    if not is_torch_file(data):
        return parse(io.BytesIO(data)), Evaluator({**_TENSORS, **more}, len(data))
    tree, read = _open_zip(data) if data.startswith(b"PK") else _open_stream(data)
    storages: dict[str, Tensor] = {}

    def storage(identifier: tuple[Any, ...]) -> Tensor:
        _, kind, key, _device, count, *_ = identifier
        if key not in storages:
            storages[key] = _elements(read(key), _STORAGE_TYPES[kind.name], count)
        return storages[key]

    return tree, Evaluator({**_TENSORS, **more, STORED_APART: storage}, _MAX_COMPRESSION * len(data))


def _open_zip(data: bytes) -> tuple[Any, Callable[[str], bytes]]:
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(member.file_size for member in archive.infolist()) > _MAX_COMPRESSION * len(data):
        raise ValueError("it claims more data than it has")
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    if "data.pkl" not in members:
        raise ValueError("it is a zip file, but not from torch.save")

    def read(name: str) -> bytes:
        with archive.open(members[name]) as file:
            return file.read(members[name].file_size + 1)

    if "byteorder" in members and read("byteorder") != b"little":
        raise ValueError("its numbers are big-endian")
    return parse(io.BytesIO(read("data.pkl"))), lambda key: read(f"data/{key}")


def _open_stream(data: bytes) -> tuple[Any, Callable[[str], Any]]:
    """Open the legacy format: five pickles, followed by each storage as a count and its elements."""
    stream = io.BytesIO(data)
    if data.startswith(_USUAL_HEADER):
        stream.seek(len(_USUAL_HEADER))
    else:
        magic, _version, system = (parse(stream) for _ in range(3))
        if magic != _MAGIC or not system["little_endian"]:
            raise ValueError("its header is not that of torch.save")
    tree, keys = parse(stream), parse(stream)
    item_sizes = {key: _STORAGE_TYPES[kind.name].itemsize for _, kind, key, *_ in _identifiers(tree, set())}
    blocks, start = {}, stream.tell()
    for key in keys:
        end = start + 8 + int.from_bytes(data[start : start + 8], "little") * item_sizes[key]
        blocks[key], start = memoryview(data)[start + 8 : end], end
    return tree, blocks.__getitem__


def _identifiers(node: Any, seen: set[int]) -> Iterator[Any]:
    if isinstance(node, Call | dict | list | tuple) and id(node) not in seen:
        seen.add(id(node))
        if isinstance(node, Call) and node.name == STORED_APART:
            yield node.args[0]
        for child in (
            vars(node).values() if isinstance(node, Call) else node.values() if isinstance(node, dict) else node
        ):
            yield from _identifiers(child, seen)


def _elements(data: bytes, dtype: torch.dtype, count: int) -> Tensor:
    if len(data) != count * dtype.itemsize:
        raise EOFError("a tensor's data does not match its header")
    return torch.frombuffer(bytearray(data), dtype=dtype) if count else torch.empty(0, dtype=dtype)


def nested_storage(blob: bytes) -> Tensor:
    """Read one storage of a plain pickle, which holds each as a complete `torch.save` file."""
    tree, evaluate = open_pickle(blob, {})
    if not isinstance(storage := evaluate(tree), Tensor):
        raise ValueError("a tensor has no data")
    return storage


def _tensor(storage: Tensor, offset: int, size: Any, stride: Any, requires_grad: bool, *_hooks: Any) -> Tensor:
    if len(size) > 8 or not all(type(length) is int for length in size) or math.prod(size) > len(storage):
        raise ValueError("a tensor claims more elements than are stored")
    return storage.as_strided(size, stride, offset).clone().requires_grad_(requires_grad)


_TENSORS: Builders = {
    **DATA,
    "torch.storage._load_from_bytes": nested_storage,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda data, requires_grad, _hooks: nn.Parameter(data, requires_grad),
    "torch.Size": tuple,
    "torch.device": lambda *_: "cpu",
}
