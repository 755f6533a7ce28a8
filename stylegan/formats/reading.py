"""Detects the format of a model file, and converts its bytes into a snapshot dict."""

import copy
import io
import pickle
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from dnnlib import EasyDict, trust
from dnnlib.errors import InputError, UserError
from dnnlib.names import import_from_working_directory
from dnnlib.notices import notify_once
from stylegan.formats import (
    _checkpoint_models,
    _checksums,
    _edits,
    _state_dicts,
    checkpoint_file,
    known_sources,
    mmgeneration,
    rosinality,
    safetensors_file,
    tensorflow,
    torch_file,
)
from stylegan.formats.safe_pickle import ForeignGlobal
from stylegan.networks.arguments import is_standard
from torch_utils import persistence

NETWORKS = ("G", "D", "G_ema")
STAND_IN = "D_is_a_stand_in"
"""The key that marks a snapshot's D as an untrained placeholder, stored only because NVIDIA's loader requires a D."""

_RECORD = "torch_utils.persistence._reconstruct_persistent_obj"
# Stored command-line arguments may hold paths.
_PATHS = [f"pathlib.{home}{kind}Path" for home in ("", "_local.") for kind in ("Posix", "Windows")]
_COPY_AGAIN = "Copy or download it again."


def read(data: bytes, name: str, channel_order: str, needs_discriminator: bool) -> dict[str, Any]:
    """Return the snapshot in `data`, with `None` for what the file lacks.

    `name` is used in messages. `snapshot.read_snapshot` explains the other arguments.
    """
    try:
        _refuse_other_files(data)
        if safetensors_file.is_safetensors(data) and checkpoint_file.is_checkpoint(data):
            contents = _checkpoint_models.read(
                data, name, lambda path: read(path.read_bytes(), str(path), channel_order, needs_discriminator)
            )
        elif safetensors_file.is_safetensors(data):
            contents = safetensors_file.decode(data, name)
        else:
            _checksums.check_pickle(data)
            stored = _unpickle(data, name, needs_discriminator)
            try:
                contents = _convert(stored, name, channel_order)
            except InputError:
                if needs_discriminator:
                    raise
                contents = _convert(_without_discriminator(stored), name, channel_order)
                notify_once(f"Note: the discriminator in {name} is not a standard one, and was left out.")
        for key in ("G", "G_ema"):
            if isinstance(contents.get(key), nn.Module) and is_standard(contents[key]):
                _edits.check_generator(contents[key])
    except UserError as error:
        raise InputError(f"Cannot load {name}. {error}") from error
    except _checksums.Damaged as error:
        raise InputError(f"Cannot load {name}: it is cut short or damaged ({error}). {_COPY_AGAIN}") from error
    except ForeignGlobal as error:
        raise InputError(
            f"Cannot load {name}: it needs {error}, which is not part of a StyleGAN2 or StyleGAN3 checkpoint and was "
            f"not run. It may also be damaged. {trust.ADVICE}"
        ) from error
    except Exception as error:  # A parser fed arbitrary bytes can fail in any way.
        reason = f"{type(error).__name__}: {str(error)[:200]}"
        advice = "If the file is intact, the code in it failed." if trust.is_trusted() else _COPY_AGAIN
        raise InputError(
            f"Cannot load {name}: it is cut short, damaged or no model file ({reason}). {advice}"
        ) from error

    contents = {**dict.fromkeys([*NETWORKS, "training_set_kwargs", "augment_pipe"]), **contents}
    if contents.pop(STAND_IN, False):
        contents["D"] = None
    for key in NETWORKS:
        if not isinstance(contents[key], nn.Module | None):
            raise InputError(f"Cannot load {name}: its {key} is not a network. Use a whole snapshot, not a state dict.")
    for key, other in (("G", "G_ema"), ("G_ema", "G")):
        if contents[key] is None:
            contents[key] = copy.deepcopy(contents[other])
    return contents


def _refuse_other_files(data: bytes) -> None:
    if not data:
        raise InputError(f"It is empty. {_COPY_AGAIN}")
    if b"\0" not in data[:256] and data[:256].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise InputError("It is an HTML web page, saved in place of the model. Download the model in a browser.")
    if data.startswith(b"version https://git-lfs"):
        raise InputError("It is only Git LFS's pointer to the model. Run `git lfs pull`.")


def _unpickle(data: bytes, name: str, needs_discriminator: bool) -> Any:
    sources = set()

    def record(meta: dict[str, Any]) -> Any:
        module = persistence._reconstruct_persistent_obj(meta)
        if type(module).__module__.startswith("stylegan."):
            sources.add(meta["module_src"])
        return module

    def attributes(state: Mapping[str, Any]) -> EasyDict:
        return EasyDict(state)

    builders: dict[str, Any] = {_RECORD: record, tensorflow.NETWORK_CLASS: attributes, "argparse.Namespace": attributes}
    builders |= dict.fromkeys(_PATHS, lambda *parts: "/".join(parts))
    tree, evaluate = torch_file.open_pickle(data, builders)
    if isinstance(tree, dict) and not needs_discriminator and not trust.is_trusted() and tree.get("G_ema"):
        try:
            evaluate(tree.get("D"))
        except (InputError, ForeignGlobal, RecursionError):
            tree["D"] = None
            notify_once(f"Note: the discriminator in {name} needs code of its own, and was left out.")
    try:
        stored = evaluate(tree)
    except ForeignGlobal:
        if not trust.is_trusted():
            raise
        import_from_working_directory()
        if torch_file.is_torch_file(data):
            return torch.load(io.BytesIO(data), map_location="cpu", weights_only=False)
        return pickle.loads(data)
    if not all(map(known_sources.is_known, sources)):
        notify_once(f"Note: {name} embeds source that is no known release's. It was not run; the tensors are standard.")
    return stored


def _without_discriminator(stored: Any) -> Any:
    if _is_tensorflow_snapshot(stored):
        return stored[0], None, stored[2]
    if not isinstance(stored, dict):
        return stored
    kept = (key for key in stored if key != "d" and not str(key).startswith(mmgeneration.PREFIXES["D"]))
    return {key: _without_discriminator(stored[key]) if key == "state_dict" else stored[key] for key in kept}


def _is_tensorflow_snapshot(stored: Any) -> bool:
    return isinstance(stored, tuple | list) and len(stored) == 3 and hasattr(stored[0], "static_kwargs")


def _convert(stored: Any, name: str, channel_order: str) -> dict[str, Any]:
    if _is_tensorflow_snapshot(stored):
        G, D, G_ema = stored
        generators = {"G": tensorflow.convert_generator(G), "G_ema": tensorflow.convert_generator(G_ema)}
        return {**generators, "D": D and tensorflow.convert_discriminator(D)}
    if hasattr(stored, "static_kwargs"):  # The file holds only Gs, TensorFlow's name for G_ema.
        return {"G_ema": tensorflow.convert_generator(stored)}
    if isinstance(stored, nn.Module) and hasattr(stored, "synthesis"):
        return {"G_ema": stored}
    if isinstance(stored, dict):
        if any(isinstance(stored.get(key), nn.Module) for key in NETWORKS):
            return stored
        if tensors := _state_dicts.find(stored):
            return _state_dicts.read(tensors, name)
        if "g" in stored or "g_ema" in stored:
            return rosinality.read(stored)
        if mmgeneration.is_checkpoint(stored):
            return mmgeneration.read(stored, name, channel_order)
    raise InputError(
        "It holds no networks that we know, or is damaged. Use a snapshot of StyleGAN2 or StyleGAN3, its "
        "generator's state dict, or a checkpoint of rosinality/stylegan2-pytorch or of MMGeneration."
    )
