"""Snapshots: dicts of the networks `G`, `D` and `G_ema`, from and to files."""

import copy
import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import torch
from torch import nn

from dnnlib.download import naming_the_download
from dnnlib.errors import UserError
from dnnlib.files import atomic_write
from dnnlib.notices import notify
from dnnlib.trust import trusting
from stylegan._protocol import FROM_DATA
from stylegan.choices import CHANNEL_ORDER_VARIABLE, CHANNEL_ORDERS
from stylegan.formats import _resolver, onnx_file, reading, rosinality, safetensors_file
from stylegan.formats._checksums import write_with_checksum
from stylegan.formats.reading import NETWORKS
from stylegan.networks.discriminator import Discriminator
from stylegan.networks.precision import MIXED_PRECISION
from torch_utils.misc import copy_params_and_buffers
from torch_utils.persistence import is_persistent

__all__ = ["NETWORKS", "SUFFIXES", "export_snapshot", "read_snapshot", "write_snapshot"]

SUFFIXES = (".pkl", ".safetensors", ".pt", ".onnx")

_PROTOCOL = 4  # The newest that the reference's Python 3.7 reads.


def read_snapshot(
    source: str | os.PathLike[str] | IO[bytes],
    force_fp16: bool = False,
    *,
    trust_code: bool | None = None,
    channel_order: str | None = None,
    needs_discriminator: bool = True,
) -> dict[str, Any]:
    """The networks in any supported file, given as an open file or as anything that `stylegan.load` takes.

    The dict always has the three networks, `augment_pipe` and `training_set_kwargs`; those that the file lacks are
    `None`. `force_fp16` lets networks that were trained in float32 use half precision in their four highest
    resolutions. No code in the file is run without `trust_code`, and unless `needs_discriminator`, one that would take
    that is left out. `channel_order` is that of an MMGeneration file. The environment supplies what is not given.
    """
    channel_order = channel_order or os.environ.get(CHANNEL_ORDER_VARIABLE) or "auto"
    if channel_order not in CHANNEL_ORDERS:
        raise UserError(f"There is no channel order {channel_order!r}. Choose from {', '.join(CHANNEL_ORDERS)}.")
    if isinstance(source, str | os.PathLike):
        name = _resolver.resolve(source)
        data = _resolver.fetch(name)
    else:
        data, name = source.read(), str(getattr(source, "name", "the file"))
    with trusting(trust_code), naming_the_download(name):
        contents = reading.read(data, name, channel_order, needs_discriminator)
    if force_fp16:
        contents.update({key: _with_fp16(contents[key]) for key in NETWORKS if contents[key] is not None})
    return contents


def file_of(source: str) -> str:
    """A folder of runs stands for its newest snapshot."""
    return _resolver.resolve(source) if _resolver.named_path(source) else source


def write_snapshot(path: str | os.PathLike[str], contents: Mapping[str, Any]) -> None:
    """Pickle `contents`, its modules frozen, on the CPU and in evaluation mode. It appears whole or not at all."""
    D = contents.get("D")
    if isinstance(D, nn.Module) and not is_persistent(D):
        # No reader could import its class, and some layers refuse to be pickled. Its tensors serve for fine-tuning.
        contents = {**contents, "D": None, "D_state": {name: t.cpu().clone() for name, t in D.state_dict().items()}}
    stored = {
        key: copy.deepcopy(value).requires_grad_(False).eval().cpu() if isinstance(value, nn.Module) else value
        for key, value in contents.items()
    }
    if "D" in stored and stored["D"] is None:
        with torch.random.fork_rng(devices=[]):
            stand_in = Discriminator(0, 8, 1, channel_max=1).requires_grad_(False).eval()
        stored |= {"D": stand_in, reading.STAND_IN: True}
    with atomic_write(path, durable=True) as file:
        write_with_checksum(file, pickle.dumps(stored, _PROTOCOL))


def export_snapshot(path: str | os.PathLike[str], contents: Mapping[str, Any], truncation_psi: float = 1) -> None:
    """Save what `read_snapshot` gave, in the format that the suffix names: `.pt` is rosinality's."""
    suffix = check_suffix(path)
    if contents["G_ema"] is None:
        raise UserError("There is no generator to export. Use a file that has one.")
    if suffix == ".onnx":
        error = onnx_file.write_onnx(path, contents["G_ema"], truncation_psi)
        notify(f"Under ONNX Runtime, its pictures are within {error:.1g} of PyTorch's.")
        return
    if truncation_psi != 1:
        raise UserError(f"Only .onnx files have their truncation built in. For {suffix}, give --trunc when you sample.")
    if suffix == ".pkl":
        if contents["D"] is None:
            notify("Note: there is no discriminator. NVIDIA's code can sample from this file, but not train on.")
        write_snapshot(path, contents)
        return
    with atomic_write(path) as file:
        if suffix == ".pt":
            torch.save(rosinality.checkpoint_of(contents), file)
        else:
            file.write(safetensors_file.encode(contents))


def check_suffix(path: str | os.PathLike[str]) -> str:
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise UserError(f"The suffix of {path} names no format. Use one of {', '.join(SUFFIXES)}.")
    return suffix


def _with_fp16(network: Any) -> nn.Module:
    kwargs = network.init_kwargs
    kwargs.get("synthesis_kwargs", kwargs).update(MIXED_PRECISION)
    with torch.random.fork_rng(devices=[]):
        twin = type(network)(*network.init_args, **kwargs)
    copy_params_and_buffers(network, twin, require_all=True)
    vars(twin).update({name: getattr(network, name) for name in FROM_DATA if hasattr(network, name)})
    return twin.requires_grad_(False).eval()
