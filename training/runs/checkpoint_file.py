"""The checkpoint format: a safetensors file, whose header holds the rest of the state as JSON, and a checksum."""

import json
import zlib
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from dnnlib.errors import UserError
from stylegan.formats.safetensors_file import metadata_of

VERSION = 1


class Damaged(Exception):
    pass


def encode(state: Any) -> bytes:
    """`state` is made of tensors, numbers, text, lists, and dicts whose keys are text or numbers."""
    tensors: dict[str, Tensor] = {}

    def outline(value: Any, path: str) -> Any:
        if isinstance(value, Tensor):
            tensors[path] = value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            return {"tensor": path}
        if isinstance(value, dict):
            return {"items": [[key, outline(item, f"{path}/{key}")] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            return [outline(item, f"{path}/{index}") for index, item in enumerate(value)]
        if not isinstance(value, str | int | float | None):
            raise UserError(
                f"A checkpoint cannot hold the {type(value).__name__} in {path.lstrip('/')}. Have state_dict return "
                "only tensors, numbers, text, lists and dictionaries."
            )
        return value

    text = json.dumps(outline(state, ""))
    return safetensors.torch.save(tensors, {"version": str(VERSION), "state": text, "crc32": _checksum(text, tensors)})


def decode(data: bytes) -> Any:
    try:
        tensors, metadata = safetensors.torch.load(data), metadata_of(data)
        version, text = int(metadata["version"]), metadata["state"]
    except Exception as error:  # The library has one error for all faults, and does not export it everywhere.
        raise Damaged(str(error)) from error
    if version > VERSION:
        raise UserError(f"The checkpoint has format version {version}, and this release reads {VERSION}. Upgrade.")
    if metadata.get("crc32") != _checksum(text, tensors):
        raise Damaged("its checksum is wrong")

    def fill(node: dict[str, Any]) -> Any:
        return tensors[node["tensor"]] if "tensor" in node else dict(node["items"])

    return json.loads(text, object_hook=fill)


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    total = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), total)
        if tensor.numel():
            total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"
