"""Checksums, by which we know that a file of ours is as it was written."""

import pickle
import zlib
from collections.abc import Mapping
from typing import BinaryIO

import torch
from torch import Tensor

# A string that the pickle pushes and drops again, right after its protocol number. Every unpickler passes over it.
_PROTOCOL_SIZE, _DIGITS = 2, 8
_LABEL = b"evergreen-stylegan crc32 "
_OPENING = pickle.SHORT_BINUNICODE + bytes([len(_LABEL) + _DIGITS]) + _LABEL


class Damaged(Exception):
    """The message is the sign of it, such as "its checksum is wrong"."""


def checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    total = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), total)
        if tensor.numel():
            total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"


def write_with_checksum(file: BinaryIO, pickled: bytes) -> None:
    body = memoryview(pickled)[_PROTOCOL_SIZE:]
    file.write(pickled[:_PROTOCOL_SIZE] + _opening_for(body))
    file.write(body)


def check_pickle(data: bytes) -> None:
    """Pickles of other programs have no checksum, and pass."""
    end = _PROTOCOL_SIZE + len(_opening_for(b""))
    if data.startswith(_OPENING, _PROTOCOL_SIZE) and data[_PROTOCOL_SIZE:end] != _opening_for(memoryview(data)[end:]):
        raise Damaged("its checksum is wrong")


def _opening_for(body: bytes | memoryview) -> bytes:
    return _OPENING + b"%08x" % zlib.crc32(body) + pickle.POP
