"""Snapshots: pickled dicts of the networks `G`, `D` and `G_ema`, which the reference reads and writes too."""

import copy
import os
import pickle
from collections.abc import Mapping
from typing import IO, Any

import torch
from torch import nn

from dnnlib.download import open_url
from dnnlib.errors import InputError
from dnnlib.files import atomic_write
from stylegan.formats import safe_pickle
from stylegan.formats.inert import ForeignGlobal
from stylegan.formats.published import resolve
from torch_utils.misc import copy_params_and_buffers

NETWORKS = ("G", "D", "G_ema")

_PROTOCOL = 4  # The newest that the reference's Python 3.7 reads.


def read_snapshot(source: str | os.PathLike[str] | IO[bytes], force_fp16: bool = False) -> dict[str, Any]:
    """The dict in a snapshot, given as a path, URL, published name or open file. No code in it is run.

    It always has the three networks, `augment_pipe` and `training_set_kwargs`; those that the file lacks are `None`.
    `force_fp16` lets networks that were trained in float32 use half precision in their four highest resolutions.
    """
    if isinstance(source, str | os.PathLike):
        with _open(source) as file:
            contents = _read(file, os.fspath(source))
    else:
        contents = _read(source, str(getattr(source, "name", "the file")))
    if force_fp16:
        contents.update({key: _with_fp16(contents[key]) for key in NETWORKS if contents[key] is not None})
    return contents


def _open(source: str | os.PathLike[str]) -> IO[bytes]:
    try:
        return open_url(resolve(source))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot open {source}: {error.strerror}. Give the path or URL of a .pkl file.") from error


def _read(file: IO[bytes], name: str) -> dict[str, Any]:
    try:
        contents = safe_pickle.load(file)
    except InputError as error:
        raise InputError(f"Cannot load {name}. {error}") from error
    except ForeignGlobal as error:
        raise InputError(
            f"Cannot load {name}: it needs {error}, which is no part of a PyTorch StyleGAN2 or StyleGAN3 snapshot and "
            "was not run. Convert the file with the project that wrote it."
        ) from error
    except Exception as error:  # A parser fed arbitrary bytes can fail in any way.
        raise InputError(
            f"Cannot load {name}: it is not a network pickle, or is damaged or cut short "
            f"({type(error).__name__}: {error}). Check that it is a .pkl snapshot, and copy or download it again."
        ) from error
    if not isinstance(contents, dict) or not any(isinstance(contents.get(key), nn.Module) for key in NETWORKS):
        raise InputError(
            f"Cannot load {name}: a snapshot is a dict with networks under G, D and G_ema, and it has none."
        )
    return {**dict.fromkeys([*NETWORKS, "training_set_kwargs", "augment_pipe"]), **contents}


def write_snapshot(path: str | os.PathLike[str], contents: Mapping[str, Any]) -> None:
    """Save `contents`, its modules frozen, on the CPU and in evaluation mode. The file appears whole or not at all."""
    stored = {
        key: copy.deepcopy(value).requires_grad_(False).eval().cpu() if isinstance(value, nn.Module) else value
        for key, value in contents.items()
    }
    with atomic_write(path) as file:
        pickle.dump(stored, file, _PROTOCOL)


def _with_fp16(network: Any) -> nn.Module:
    kwargs = network.init_kwargs
    kwargs.get("synthesis_kwargs", kwargs).update(num_fp16_res=4, conv_clamp=256)
    with torch.random.fork_rng(devices=[]):
        twin = type(network)(*network.init_args, **kwargs)
    copy_params_and_buffers(network, twin, require_all=True)
    return twin.requires_grad_(False).eval()
