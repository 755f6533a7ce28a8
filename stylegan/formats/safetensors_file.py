"""Our own format for sharing: tensors, and JSON that says which networks they fill. It cannot hold code."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.torch
from torch import Tensor, nn

from dnnlib.errors import InputError, UserError
from stylegan.augment import AugmentPipe
from stylegan.formats.assembly import assemble
from stylegan.networks import discriminator, stylegan2, stylegan3
from stylegan.networks.arguments import arguments_of, is_standard
from torch_utils.persistence import without_numpy

_KEY, _VERSION = "evergreen-stylegan", 1
_CLASSES: dict[str, type] = {
    "stylegan2.Generator": stylegan2.Generator,
    "stylegan3.Generator": stylegan3.Generator,
    "Discriminator": discriminator.Discriminator,
    "AugmentPipe": AugmentPipe,
}


def is_safetensors(data: bytes) -> bool:
    return data[8:10] == b'{"' and data[5:8] == bytes(3)


def metadata_of(data: bytes) -> dict[str, str]:
    return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__") or {}


def encode(contents: Mapping[str, Any]) -> bytes:
    tensors: dict[str, Tensor] = {}
    networks = {}
    for key, network in contents.items():
        if isinstance(network, nn.Module):
            kind = next((kind for kind, cls in _CLASSES.items() if isinstance(network, cls)), None)
            if kind is None or not is_standard(network):
                raise UserError(f"{key} needs code of its own, which .safetensors cannot hold. Export to .pkl.")
            tensors |= {f"{key}.{name}": t.cpu().contiguous().clone() for name, t in network.state_dict().items()}
            attributes = {path: _attributes(module) for path, module in network.named_modules()}
            networks[key] = {"class": kind, "kwargs": arguments_of(network), "attributes": attributes}
    record = {"version": _VERSION, "networks": networks, "training_set_kwargs": contents.get("training_set_kwargs")}
    return safetensors.torch.save(tensors, {_KEY: json.dumps(without_numpy(record), default=str)})


def decode(data: bytes) -> dict[str, Any]:
    tensors, metadata = safetensors.torch.load(data), metadata_of(data)
    if _KEY not in metadata:
        raise InputError("It holds tensors, but does not say of which network. Use the file that it was made from.")
    record = json.loads(metadata[_KEY])
    if record["version"] > _VERSION:
        raise InputError(f"It has format version {record['version']}, and this release reads {_VERSION}. Upgrade.")
    contents = {"training_set_kwargs": record["training_set_kwargs"]}
    for key, entry in record["networks"].items():
        own = {name.removeprefix(f"{key}."): tensor for name, tensor in tensors.items() if name.startswith(f"{key}.")}
        contents[key] = network = assemble(_CLASSES[entry["class"]], entry["kwargs"], own)
        for path, module in network.named_modules():
            built = _attributes(module)
            for name, value in entry["attributes"][path].items():
                if not name.startswith("_") and (name in built or not hasattr(module, name)):
                    vars(module)[name] = np.array(value) if isinstance(built.get(name), np.ndarray) else value
    return contents


def _attributes(module: nn.Module) -> dict[str, Any]:
    """Users edit these, as in `layer.use_noise = False`."""
    plain = bool | int | float | str | list | tuple | np.ndarray | np.generic | None
    public = ((name, value) for name, value in vars(module).items() if not name.startswith("_") and name != "training")
    return {name: value for name, value in public if isinstance(value, plain)}
