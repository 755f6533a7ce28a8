"""What a training step costs, against a released commit: on the null GPU, and for the preset tiny on the CPU.

The two checkouts take turns, sixteen steps at a time, and each ratio is the median over those turns.
"""

import statistics
from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks import null_gpu
from benchmarks.measure import Figure, check_targets
from benchmarks.null_gpu import build
from benchmarks.turns import RELEASED, ROOT, Costs, checkout_of, take_turns

# Preset, side, batch, cbase, and the most GiB that it may take.
GPU_ROWS = (
    ("stylegan2", 256, 16, 16384, 3.6),
    ("stylegan3-t", 256, 16, 32768, 9.0),
    ("stylegan3-t", 1024, 4, 32768, 7.5),
    ("stylegan3-r", 1024, 4, 32768, 10.5),
)


def time_ratio(new: Costs, old: Costs) -> float:
    return statistics.median(ours["ms"] / theirs["ms"] for ours, theirs in zip(new, old, strict=True))


def gpu_figures(released: Path, turns: int) -> Iterator[Figure]:
    for preset, side, batch, cbase, most_gib in GPU_ROWS:
        given = {"resolution": side, "cfg": preset, "batch": batch, "cbase": cbase, "device": "cuda"}
        given["blur_init_sigma"] = 0  # It is gone for nearly all of a run.
        runs = [(released, given), (ROOT, given), (ROOT, given | {"cuda_graphs": False})]
        old, graphs, ordinary = take_turns("benchmarks.stepper", runs, turns, null_gpu.Card().environment())
        name = f"{preset}, {side} px, batch {batch}"
        for kind, costs in ((RELEASED, old), ("default", graphs), ("--cuda-graphs=0", ordinary)):
            last, ms = costs[-1], statistics.median(turn["ms"] for turn in costs)
            memory = f"{last['allocated']:.2f} | {last['reserved']:.2f}"
            launches = f"{last['launches']:,.0f} | {last['launches'] + last['replayed_launches']:,.0f}"
            click.echo(f"| {name} | {kind} | {memory} | {launches} | {ms:.1f} | {time_ratio(costs, old):.2f} |")
        yield Figure(f"Peak GiB of {name}", graphs[-1]["allocated"], "{:.2f}", at_most=most_gib)
        yield Figure(f"Host time of {name}", time_ratio(graphs, old), "{:.2f}", at_most=0.1)
        yield Figure(f"Host time of {name} without graphs", time_ratio(ordinary, old), "{:.2f}", at_most=0.6)


def cpu_figures(released: Path, turns: int) -> Iterator[Figure]:
    given = {"resolution": 32, "cfg": "demo", "aug": "noaug", "device": "cpu"}  # That is tiny, in every release.
    old, new = take_turns("benchmarks.stepper", [(released, given), (ROOT, given)], turns)
    ms = [statistics.median(turn["ms"] for turn in costs) for costs in (new, old)]
    click.echo(f"\nOn the CPU, a step of tiny takes {ms[0]:.1f} ms against {ms[1]:.1f}: {time_ratio(new, old):.2f}")
    yield Figure("Time of a step of the preset tiny", time_ratio(new, old), "{:.2f}", at_most=0.6)


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["gpu", "cpu"]))
@click.option("--turns", type=click.IntRange(min=1), default=9, show_default=True)
def main(parts: tuple[str, ...], turns: int) -> None:
    figures: list[Figure] = []
    with checkout_of(RELEASED) as released:
        if "gpu" in parts or not parts:
            if not build.headers():
                raise click.ClickException(f"The null GPU needs {build.NEEDS}.")
            click.echo("| Workload | Code | Allocated GiB | Reserved GiB | Launches | Kernels | Host ms | Ratio |")
            click.echo("|---" * 8 + "|")
            figures += gpu_figures(released, turns)
        if "cpu" in parts or not parts:
            figures += cpu_figures(released, turns)
    check_targets(figures)


if __name__ == "__main__":
    main()
