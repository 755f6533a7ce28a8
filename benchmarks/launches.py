"""Counts the kernels that a GPU would launch in a training step, and the bytes they would move. It needs no GPU.

Each operator that computes counts as one launch that reads its inputs and writes its results once. Libraries may launch
more, and caches spare some of the traffic.
"""

from typing import Any

import click
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # The import that PyTorch's manual gives.

from stylegan.data.dataset import Dataset
from stylegan.networks.precision import use_precision
from torch_utils.ops import conv2d_gradfix
from training.config.translation import options_for_shape
from training.trainer import Trainer

_FREE = ("empty", "new_empty", "_unsafe_view", "lift_fresh")


class Counter(TorchDispatchMode):
    launches = moved = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        written = _tensors(result) or _tensors(args[:1])
        if not op.is_view and not op.__name__.startswith(_FREE) and any(tensor.numel() for tensor in written):
            self.launches += 1
            self.moved += sum(map(_distinct_bytes, _tensors(args) + written))
        return result


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, Tensor) and value.is_meta else []


def _distinct_bytes(tensor: Tensor) -> int:
    return min(tensor.nbytes, tensor.untyped_storage().nbytes())


def count(preset: str, side: int, batch: int) -> tuple[float, float]:
    """Launches and gigabytes in the loss phases of an average step, with ADA and in mixed precision."""
    options = options_for_shape(side, cfg=preset, batch=batch, cbase=16384, blur_init_sigma=0)
    with torch.device("meta"):
        trainer = Trainer(options, Dataset("shapes only", [1, 3, side, side]), torch.device("meta"))
        reals = torch.empty(batch, 3, side, side), torch.empty(batch, 0)
    launches = moved = 0.0
    with use_precision("fp16"), conv2d_gradfix.enable():
        for phase in trainer.phases:
            with phase.learning(), Counter() as counter:
                trainer.loss.accumulate_gradients(phase.name, *reals, *trainer.draw_inputs(batch), phase.interval, 0)
            launches, moved = launches + counter.launches / phase.interval, moved + counter.moved / phase.interval
    return launches, moved / 1e9


@click.command(help=__doc__)
def main() -> None:
    click.echo("| 256 px, batch 16 | Launches per step | GB per step |\n|---|---|---|")
    for preset in ("stylegan2", "stylegan3-t", "stylegan3-r"):
        launches, gigabytes = count(preset, 256, 16)
        click.echo(f"| {preset} | {launches:,.0f} | {gigabytes:.1f} |")


if __name__ == "__main__":
    main()
