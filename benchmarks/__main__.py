"""Times each workload on the CPU, as a share of this machine's dense convolution rate."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import click
import torch

from benchmarks.measure import dense_rate, measure
from benchmarks.workloads import WORKLOADS


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--repeats", type=click.IntRange(min=2), default=5, show_default=True, help="The best of these counts.")
def main(names: tuple[str, ...], repeats: int) -> None:
    os.environ.setdefault("STYLEGAN_KERNELS", "native")
    workloads = [WORKLOADS[name] for name in names or WORKLOADS]
    rates, results = [], []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh_process:
        for workload in workloads:
            rates.append(fresh_process.submit(dense_rate).result())
            results.append(fresh_process.submit(measure, workload, repeats).result())
    rate = max(rates)

    kernels = os.environ["STYLEGAN_KERNELS"]
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads, {kernels} kernels, {rate:.0f} GFLOP/s\n")
    print("| Workload | Seconds per image | Share | Reference's share | Peak MB |\n|---|---|---|---|---|")
    missed = []
    for workload, (seconds, peak) in zip(workloads, results, strict=True):
        share = workload.gflop / seconds / rate
        print(f"| {workload.name} | {seconds:.3f} | {share:.0%} | {workload.reference_share:.1%} | {peak:.0f} |")
        if workload.target_share and share < workload.target_share:
            missed.append(f"{workload.name} is below its target of {workload.target_share:.0%}")
    if missed:
        raise click.ClickException("; ".join(missed))


if __name__ == "__main__":
    main()
