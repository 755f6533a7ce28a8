"""Shows on a CPU whether training learns as well in TensorFloat-32 as in float32.

It trains a small StyleGAN2 on DATA (Fashion-MNIST) once for each seed and precision, and scores the last snapshots.
TensorFloat-32 is imitated as tensor cores compute it: the operands of every convolution and matrix product are rounded
to 10 bits of mantissa, and the sums stay in float32. Runs that WORKDIR already holds are not repeated.
"""

import contextlib
from pathlib import Path
from typing import Any

import click
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # The import that PyTorch's manual gives.

from benchmarks.small_data import score
from torch_utils._optimisations import switched_off
from training.config.presets import load_settings
from training.launch import run

_KIMG = 64
_RECIPE: dict[str, Any] = {
    **{"cfg": "stylegan2", "gpus": 1, "batch": 16, "gamma": 0.5, "glr": 0.01, "dlr": 0.01, "kimg": _KIMG},
    **{"cbase": 1024, "cmax": 64, "map_depth": 2, "aug": "noaug", "metrics": "none", "device": "cpu"},
}
_FACTORS = {
    "aten::convolution": (0, 1),
    "aten::convolution_backward": (0, 1, 2),
    "aten::mm": (0, 1),
    "aten::bmm": (0, 1),
    "aten::addmm": (1, 2),
    "aten::baddbmm": (1, 2),
    "stylegan::convolve": (0, 2),
    "stylegan::weight_gradient": (0, 1),
    "stylegan::convolve_directly": (0, 1),
}
"""For each operator that tensor cores would run, the positions of the arguments that it multiplies."""


def round_to_tf32(x: Tensor) -> Tensor:
    """The nearest number whose last 13 bits of mantissa are zero."""
    return ((x.view(torch.int32) + 0x1000) & -0x2000).view(torch.float32)


class RoundedOperands(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (factors := _FACTORS.get(op.name())) and args[0].dtype == torch.float32:
            args = [round_to_tf32(arg) if index in factors else arg for index, arg in enumerate(args)]
        return op(*args, **kwargs or {})


def last_snapshot(data: str, folder: Path, seed: int, rounded: bool) -> Path:
    pattern = f"*/network-snapshot-{_KIMG:06d}.pkl"
    if not list(folder.glob(pattern)):
        with switched_off("direct_calls"), RoundedOperands() if rounded else contextlib.nullcontext():
            run(load_settings(data=data, outdir=folder, seed=seed, **_RECIPE))
    return max(folder.glob(pattern))


@click.command(help=__doc__)
@click.argument("data")
@click.argument("workdir", type=click.Path(path_type=Path))
@click.option("--seeds", type=click.IntRange(min=1), default=2, show_default=True, help="Runs in each precision.")
def main(data: str, workdir: Path, seeds: int) -> None:
    scores = [
        [
            score(last_snapshot(data, workdir / f"{name}-{seed}", seed, name == "tf32"), data)
            for name in ("tf32", "fp32")
        ]
        for seed in range(seeds)
    ]
    click.echo("\n| Seed | TensorFloat-32 | float32 |\n|---|---|---|")
    for seed, (rounded, exact) in enumerate(scores):
        click.echo(f"| {seed} | {rounded:.1f} | {exact:.1f} |")


if __name__ == "__main__":
    main()
