"""Checksums that detect damage to the model files that this package writes."""

import pickle
import zlib
from collections.abc import Mapping
from typing import BinaryIO

import torch
from torch import Tensor

# A pickle's checksum is a string that is pushed and popped right after the protocol number, so unpicklers ignore it.
_PROTOCOL_SIZE, _DIGITS = 2, 8
_LABEL = b"evergreen-stylegan crc32 "
_OPENING = pickle.SHORT_BINUNICODE + bytes([len(_LABEL) + _DIGITS]) + _LABEL


class Damaged(Exception):
    """The file is damaged. The message is a clause that gives the evidence, such as "its checksum is wrong"."""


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
    """Raise `Damaged` if the checksum is wrong. Pickles from other programs have none, and are accepted."""
    end = _PROTOCOL_SIZE + len(_opening_for(b""))
    if data.startswith(_OPENING, _PROTOCOL_SIZE) and data[_PROTOCOL_SIZE:end] != _opening_for(memoryview(data)[end:]):
        raise Damaged("its checksum is wrong")


def _opening_for(body: bytes | memoryview) -> bytes:
    return _OPENING + b"%08x" % zlib.crc32(body) + pickle.POP
