"""The checkpoint format: a safetensors file, whose header holds the rest of the state as JSON, and a checksum."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from dnnlib.errors import UserError
from stylegan.formats._checksums import Damaged, checksum
from stylegan.formats.safetensors_file import metadata_of

__all__ = ["VERSION", "Damaged", "decode", "encode", "is_checkpoint", "without_tensors"]

VERSION = 1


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
    metadata = {"version": str(VERSION), "state": text, "crc32": _checksum(VERSION, text, tensors)}
    return safetensors.torch.save(tensors, metadata)


def decode(data: bytes) -> Any:
    try:
        tensors, metadata = safetensors.torch.load(data), metadata_of(data)
        version, text = int(metadata["version"]), metadata["state"]
    except Exception as error:  # The library has one error for all faults, and does not export it everywhere.
        raise Damaged(str(error)) from error
    if metadata.get("crc32") != _checksum(version, text, tensors):
        raise Damaged("its checksum is wrong")
    if version > VERSION:
        raise UserError(f"The checkpoint has format version {version}, and this release reads {VERSION}. Upgrade.")
    return _filled(text, tensors.__getitem__)


def without_tensors(path: Path) -> dict[str, Any]:
    """The state with `None` for each tensor, from the header alone. It is empty if that cannot be read."""
    with contextlib.suppress(Exception), safetensors.safe_open(path, "np") as file:
        return _filled(file.metadata()["state"], lambda _name: None)
    return {}


def is_checkpoint(data: bytes) -> bool:
    """Of a safetensors file. Two of the three keys will do, so that damage to one is called damage."""
    return len({"version", "state", "crc32"} & metadata_of(data).keys()) >= 2


def _filled(text: str, tensor: Callable[[str], Tensor | None]) -> Any:
    return json.loads(
        text, object_hook=lambda node: tensor(node["tensor"]) if "tensor" in node else dict(node["items"])
    )


def _checksum(version: int, text: str, tensors: dict[str, Tensor]) -> str:
    """Every version must keep this rule, so that a release can tell a later format from a damaged number."""
    return checksum(text if version == 1 else f"{version} {text}", tensors)
