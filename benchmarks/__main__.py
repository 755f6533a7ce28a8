"""Measures the CPU's speed and memory against their targets. Name some parts to run only those."""

import os
from collections.abc import Callable, Iterator

import click
import torch

from benchmarks import filtering, overhead, scaling
from benchmarks.measure import Figure, collect, dense_rate, in_fresh_process, measure
from benchmarks.workloads import WORKLOADS, Workload

FURTHER: dict[str, Callable[[], Iterator[Figure]]] = {
    "filtering": filtering.figures,
    "batches": scaling.batch_figures,
    "1024": scaling.size_figures,
    "bfloat16": scaling.bfloat16_figures,
    "overhead": overhead.figures,
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice([*WORKLOADS, *FURTHER]))
@click.option("--repeats", type=click.IntRange(min=2), default=5, show_default=True, help="The best of these counts.")
def main(parts: tuple[str, ...], repeats: int) -> None:
    kernels = os.environ.setdefault("STYLEGAN_KERNELS", "native")
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads, {kernels} kernels")
    workloads = [workload for name, workload in WORKLOADS.items() if name in parts or not parts]
    figures = _report_workloads(workloads, repeats) if workloads else []
    if further := [name for name in FURTHER if name in parts or not parts]:
        print("\n| What | Measured | Target |\n|---|---|---|")
    for name in further:
        for figure in in_fresh_process(collect, FURTHER[name]):
            print(f"| {figure.name} | {figure.text} | {figure.target} |", flush=True)
            figures.append(figure)
    if missed := [f"{figure.name}: {figure.text}, not {figure.target}" for figure in figures if figure.is_missed]:
        raise click.ClickException("\n".join(["Targets missed:", *missed]))


def _report_workloads(workloads: list[Workload], repeats: int) -> list[Figure]:
    rates, results, figures = [], [], []
    for workload in workloads:
        rates.append(in_fresh_process(dense_rate))
        results.append(in_fresh_process(measure, workload, repeats))
    print(f"The dense convolution runs at {max(rates):.0f} GFLOP/s.\n")
    print("| Workload | Seconds per image | Share | Target | Reference | Peak MB | Target | Reference |")
    print("|---" * 8 + "|")
    for workload, (seconds, peak) in zip(workloads, results, strict=True):
        (share_before, mb_before), (share_wanted, mb_wanted) = workload.reference, workload.target
        share = Figure(
            f"Share of {workload.name}", workload.gflop / seconds / max(rates), "{:.0%}", at_least=share_wanted
        )
        memory = Figure(f"Peak MB of {workload.name}", peak, "{:,.0f}", at_most=mb_wanted)
        cells = share.text, share.target, f"{share_before:.1%}", memory.text, memory.target, f"{mb_before:,.0f}"
        print(f"| {workload.name} | {seconds:.3f} | {' | '.join(cells)} |", flush=True)
        figures += [share, memory]
    return figures


if __name__ == "__main__":
    main()
