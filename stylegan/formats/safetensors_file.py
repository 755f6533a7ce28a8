"""Our `.safetensors` model format, which cannot hold code.

The header has a JSON record that gives each network's class, constructor arguments and attributes.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.torch
from torch import Tensor, nn

from dnnlib.errors import InputError, UserError
from stylegan.augment import AugmentPipe
from stylegan.formats import _edits, _state_dicts
from stylegan.formats._checksums import Damaged, checksum
from stylegan.formats.assembly import assemble
from stylegan.networks import discriminator, stylegan2, stylegan3
from stylegan.networks.arguments import arguments_of, is_standard
from torch_utils.persistence import without_numpy

_KEY, _VERSION = "evergreen-stylegan", 1
_FIELDS = {"version", "networks", "training_set_kwargs"}  # A record may also have a checksum.
_CLASSES: dict[str, type] = {
    "stylegan2.Generator": stylegan2.Generator,
    "stylegan3.Generator": stylegan3.Generator,
    "Discriminator": discriminator.Discriminator,
    "AugmentPipe": AugmentPipe,
}


def is_safetensors(data: bytes) -> bool:
    """Whether `data` starts like a safetensors file."""
    return data[8:10] == b'{"' and data[5:8] == bytes(3)


def metadata_of(data: bytes) -> dict[str, str]:
    """Return the metadata in the header of a safetensors file."""
    return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__") or {}


def encode(contents: Mapping[str, Any]) -> bytes:
    """Serialise a snapshot dict. Raises `UserError` if one of its networks is not a standard one."""
    record = record_of(contents)
    tensors = {
        f"{key}.{name}": tensor.cpu().contiguous().clone()
        for key in record["networks"]
        for name, tensor in contents[key].state_dict().items()
    }
    record["crc32"] = checksum(json.dumps(record), tensors)
    return safetensors.torch.save(tensors, {_KEY: json.dumps(record)})


def decode(data: bytes, name: str = "the file") -> dict[str, Any]:
    """Return the snapshot dict in a file of ours, or in a bare generator state dict. `name` is used in messages."""
    tensors, metadata = safetensors.torch.load(data), metadata_of(data)
    if _KEY not in metadata:
        if any('"training_set_kwargs"' in value for value in metadata.values()):
            raise Damaged("its header has a wrong key")
        if state := _state_dicts.find(tensors):
            return _state_dicts.read(state, name)
        raise InputError("It holds tensors, but does not say of which network. Use the file that it was made from.")
    record = json.loads(metadata[_KEY])
    if "crc32" in record and record.pop("crc32") != checksum(json.dumps(record), tensors):
        raise Damaged("its checksum is wrong")
    if record["version"] > _VERSION:
        raise InputError(f"It has format version {record['version']}, and this release reads {_VERSION}. Upgrade.")
    if record.keys() != _FIELDS:
        raise Damaged("its header has a wrong key")
    weights = {
        key: {path.removeprefix(f"{key}."): tensor for path, tensor in tensors.items() if path.startswith(f"{key}.")}
        for key in record["networks"]
    }
    return networks_of(record, weights)


def can_hold(network: nn.Module) -> bool:
    """Whether this format can store the network, which it can only for our standard classes."""
    return isinstance(network, tuple(_CLASSES.values())) and is_standard(network)


def record_of(contents: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON record of a snapshot, which describes everything but its tensors."""
    networks = {}
    for key, network in contents.items():
        if isinstance(network, nn.Module):
            if not can_hold(network):
                raise UserError(f"{key} needs code of its own, which .safetensors cannot hold. Export to .pkl.")
            kind = next(kind for kind, cls in _CLASSES.items() if isinstance(network, cls))
            attributes = {path: _attributes(module) for path, module in network.named_modules()}
            networks[key] = {"class": kind, "kwargs": arguments_of(network), "attributes": attributes}
    record = {"version": _VERSION, "networks": networks, "training_set_kwargs": contents.get("training_set_kwargs")}
    return json.loads(json.dumps(without_numpy(record), default=str))


def networks_of(record: Mapping[str, Any], weights: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Any]:
    """Build the snapshot that `record` describes. `weights` has a state dict for each network."""
    contents = {"training_set_kwargs": record["training_set_kwargs"]}
    for key, entry in record["networks"].items():
        contents[key] = network = assemble(_CLASSES[entry["class"]], entry["kwargs"], weights[key])
        for path, module in network.named_modules():
            built = _attributes(module)
            for name, value in entry["attributes"][path].items():
                if not name.startswith("_") and (name in built or not hasattr(module, name)):
                    _edits.set_attribute(module, name, value)
    return contents


def _attributes(module: nn.Module) -> dict[str, Any]:
    """Return the module's plain attributes, which users may have edited, as in `layer.use_noise = False`."""
    plain = bool | int | float | str | list | tuple | np.ndarray | np.generic | None
    public = ((name, value) for name, value in vars(module).items() if not name.startswith("_") and name != "training")
    return {name: value for name, value in public if isinstance(value, plain)}
