"""Loads the networks in a training checkpoint, so that it can be used like a snapshot."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from dnnlib.errors import InputError
from stylegan.formats import checkpoint_file, safetensors_file
from stylegan.runs import Run


def description(snapshot: Mapping[str, Any], is_ahead: bool) -> dict[str, Any]:
    """Return the `model` entry of a checkpoint, which describes its networks.

    `is_ahead` says that the run has written no snapshot at the same step.
    """
    standard = {k: v for k, v in snapshot.items() if not isinstance(v, nn.Module) or safetensors_file.can_hold(v)}
    return {"record": json.dumps(safetensors_file.record_of(standard)), "is_ahead": is_ahead}


def newer_checkpoint(run: Run) -> Path | None:
    """Return the run's last checkpoint if it has trained for longer than the last snapshot."""
    if (checkpoint := max(run.checkpoints, default=None)) is None or (snapshot := run.latest) is None:
        return checkpoint
    if (own_snapshot := run.snapshot_file(run.nimg_of(checkpoint))) != snapshot:
        return checkpoint if own_snapshot > snapshot else None
    is_ahead = checkpoint_file.without_tensors(checkpoint).get("model", {}).get("is_ahead", False)
    return checkpoint if is_ahead and checkpoint.stat().st_mtime > snapshot.stat().st_mtime else None


def read(data: bytes, name: str, read_snapshot: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
    """Return the networks in a checkpoint.

    A checkpoint cannot describe a user's own network classes. In that case a snapshot in the same folder supplies the
    networks, and the checkpoint supplies their weights.
    """
    state = checkpoint_file.decode(data)
    weights = state["trainer"]
    if "model" in state and "G_ema" in (record := json.loads(state["model"]["record"]))["networks"]:
        return safetensors_file.networks_of(record, weights)
    if not (snapshots := Run(Path(name).parent).snapshots):
        raise InputError("It is a checkpoint that does not describe its networks. Put a snapshot of its run beside it.")
    contents = read_snapshot(snapshots[-1])
    for key, network in contents.items():
        if isinstance(network, nn.Module) and key in weights:
            network.load_state_dict(weights[key])
    return contents | ({"D_state": weights["D"]} if "D_state" in contents else {})
