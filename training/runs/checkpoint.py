"""Saving all ranks' state as one file, and restoring it. Only rank 0 touches the disk."""

import zlib
from pathlib import Path
from typing import Any

import torch

from dnnlib._messages import inform
from dnnlib.errors import UserError
from dnnlib.files import atomic_write, discard, staged
from dnnlib.notices import notify
from stylegan.formats import checkpoint_file
from stylegan.runs import Run
from torch_utils import distributed
from training.trainer import Trainer


def find(run_dir: Path) -> list[Path]:
    """The run's checkpoints, newest first."""
    return Run(run_dir).checkpoints[::-1]


def load(run_dir: Path) -> dict[str, Any] | None:
    """The newest intact checkpoint, on every rank. `None` if the run was stopped before its first."""
    data, state = _newest_intact(run_dir) if distributed.rank() == 0 else (None, None)
    data = distributed.from_first(data, "the checkpoint")
    return state or (None if data is None else checkpoint_file.decode(data))


def _newest_intact(run_dir: Path) -> tuple[bytes | None, dict[str, Any] | None]:
    damaged: list[Path] = []
    for path in find(run_dir):
        try:
            state = checkpoint_file.decode(data := path.read_bytes())
        except checkpoint_file.Damaged as reason:
            notify(f"Warning: {path.name} is damaged ({reason}).")
            damaged.append(path)
            continue
        inform(f"Resuming from {path.name}.")
        for path in damaged:  # Otherwise it would be kept as the backup, and an intact one deleted.
            path.replace(path.with_suffix(".damaged"))
        return data, state
    if damaged:
        raise UserError(f"Every checkpoint in {run_dir} is damaged. Start a new run with --resume set to a snapshot.")
    return None, None


def collect(trainer: Trainer) -> dict[str, Any]:
    """Gather the state of all ranks. Every rank must call this."""
    own = distributed.from_all(checkpoint_file.encode(trainer.own_state()), "the ranks' parts of a checkpoint")
    return {"trainer": trainer.shared_state(), "ranks": list(map(checkpoint_file.decode, own))}


def save(run_dir: Path, state: dict[str, Any]) -> None:
    """Write a checkpoint. Once it is safely on disk, delete all older ones except the most recent."""
    path = Run(run_dir).checkpoint_file(state["trainer"]["nimg"])
    with staged(path, empties_old=True) as partial, atomic_write(partial, durable=True) as file:
        file.write(checkpoint_file.encode(state))
    for older in [other for other in find(run_dir) if other < path][1:]:
        discard(older)


def restore(trainer: Trainer, state: dict[str, Any]) -> None:
    """Load a checkpoint. If the number of ranks has changed, they divide the old ranks' state and get new seeds."""
    config, ranks = trainer.config, state["ranks"]
    if len(ranks) == config.hardware.gpus:
        own = ranks[config.rank]
    else:
        torch.manual_seed(zlib.crc32(f"{config.start.seed} {state['trainer']['nimg']} {config.rank}".encode()))
        own = trainer.parts.for_other_ranks(ranks, config.rank)
    try:
        trainer.load_state_dict(state["trainer"] | own)
    except (RuntimeError, ValueError, KeyError) as error:
        raise UserError(
            f"The checkpoint in {config.run} does not fit the networks or the loss, so their code or the data's "
            f"classes have changed. Undo that, or start a new run with --resume set to a snapshot. {error}"
        ) from error


def check_replicas(trainer: Trainer) -> None:
    """Raise an error if the ranks' weights differ. They only exchange gradients, so nothing would correct that."""
    if not distributed.is_active():
        return
    sums = {
        f"{player.name}.{name}": zlib.crc32(parameter.detach().cpu().contiguous().numpy().data)
        for player in trainer.players.values()
        for name, parameter in player.network.named_parameters()
    }
    first, *others = distributed.from_all(sums, "the ranks' checksums")
    for rank, other in enumerate(others, 1):
        if drifted := [name for name in first if other[name] != first[name]]:
            raise UserError(
                f"Rank {rank} has drifted from rank 0 in {len(drifted)} tensors, such as {drifted[0]}. Rank 0's state "
                "was saved, and --continue starts all ranks from it. If this recurs, check that they have the same "
                "hardware and software."
            )
