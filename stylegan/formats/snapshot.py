"""Loads and saves snapshots. A snapshot is a dict of the networks `G`, `D` and `G_ema`, and a few other entries."""

import os
from typing import IO, Any

import torch
from torch import nn

from dnnlib.download import naming_the_download
from dnnlib.errors import UserError
from dnnlib.trust import trusting
from stylegan._protocol import FROM_DATA
from stylegan.choices import CHANNEL_ORDER_VARIABLE, CHANNEL_ORDERS
from stylegan.formats import _resolver, reading
from stylegan.formats._export import SUFFIXES, check_suffix, export_snapshot
from stylegan.formats._pickle_file import write_snapshot
from stylegan.formats.reading import NETWORKS
from stylegan.networks.precision import MIXED_PRECISION
from torch_utils.misc import copy_params_and_buffers

__all__ = ["NETWORKS", "SUFFIXES", "check_suffix", "export_snapshot", "file_of", "read_snapshot", "write_snapshot"]


def read_snapshot(
    source: str | os.PathLike[str] | IO[bytes],
    force_fp16: bool = False,
    *,
    trust_code: bool | None = None,
    channel_order: str | None = None,
    needs_discriminator: bool = True,
) -> dict[str, Any]:
    """Read a model file in any supported format.

    Args:
        source: An open binary file, or anything that `stylegan.load` accepts.
        force_fp16: Let networks that were trained in float32 use half precision at their four highest resolutions.
        trust_code: Whether code in the file may run. By default it may not, unless `STYLEGAN_TRUST_CODE=1` is set.
        channel_order: The colour order of an MMGeneration file: `"rgb"`, `"bgr"` or `"auto"`.
        needs_discriminator: If false, a discriminator that is not standard is left out instead of causing an error.

    Returns:
        A dict with `G`, `D`, `G_ema`, `augment_pipe` and `training_set_kwargs`. What the file lacks is `None`, except
        that a missing `G` or `G_ema` is a copy of the other.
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
    """Return the model file that a local `source`, such as a run's folder, stands for. A download is left as it is."""
    return _resolver.resolve(source) if _resolver.named_path(source) else source


def _with_fp16(network: Any) -> nn.Module:
    kwargs = network.init_kwargs
    kwargs.get("synthesis_kwargs", kwargs).update(MIXED_PRECISION)
    with torch.random.fork_rng(devices=[]):
        twin = type(network)(*network.init_args, **kwargs)
    copy_params_and_buffers(network, twin, require_all=True)
    vars(twin).update({name: getattr(network, name) for name in FROM_DATA if hasattr(network, name)})
    return twin.requires_grad_(False).eval()
