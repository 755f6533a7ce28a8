"""The checkpoint format: a safetensors file whose header holds the rest of the state as JSON, and a checksum."""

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
    """Serialise a state made of tensors, numbers, text, lists, and dicts whose keys are text or numbers."""
    tensors: dict[str, Tensor] = {}

    def outline(value: Any, path: str) -> Any:
        if isinstance(value, Tensor):
            while path in tensors:  # Different keys can give the same path, as 1 and "1" do.
                path += "'"
            tensors[path] = value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            return {"tensor": path}
        if isinstance(value, dict):
            if odd := [key for key in value if not isinstance(key, str | int | float | None)]:
                raise UserError(
                    f"A checkpoint cannot hold the key {odd[0]!r} in {path.lstrip('/')}. Have state_dict use only "
                    "text and numbers as keys."
                )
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
    """Return the state that `encode` serialised. Raises `Damaged` if the data is incomplete or has changed."""
    try:
        tensors, metadata = safetensors.torch.load(data), metadata_of(data)
        version, text = int(metadata["version"]), metadata["state"]
    except Exception as error:  # Not every release of safetensors exports its error class.
        raise Damaged(str(error)) from error
    if metadata.get("crc32") != _checksum(version, text, tensors):
        raise Damaged("its checksum is wrong")
    if version > VERSION:
        raise UserError(f"The checkpoint has format version {version}, and this release reads {VERSION}. Upgrade.")
    return _parse_state(text, tensors.__getitem__)


def without_tensors(path: Path) -> dict[str, Any]:
    """Read the state from the header alone, with `None` for each tensor. Returns `{}` if that fails."""
    with contextlib.suppress(Exception), safetensors.safe_open(path, "np") as file:
        return _parse_state(file.metadata()["state"], lambda _name: None)
    return {}


def is_checkpoint(data: bytes) -> bool:
    """Whether a safetensors file is a checkpoint.

    Two of the three header keys are enough, so that damage to one key is reported as a damaged checkpoint.
    """
    return len({"version", "state", "crc32"} & metadata_of(data).keys()) >= 2


def _parse_state(text: str, tensor: Callable[[str], Tensor | None]) -> Any:
    return json.loads(
        text, object_hook=lambda node: tensor(node["tensor"]) if "tensor" in node else dict(node["items"])
    )


def _checksum(version: int, text: str, tensors: dict[str, Tensor]) -> str:
    """Every version must keep this rule, so that a release can tell a later format from a damaged number."""
    return checksum(text if version == 1 else f"{version} {text}", tensors)
