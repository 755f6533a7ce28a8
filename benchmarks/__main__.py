"""Measures speed and memory on the CPU, and fails if a target is missed. Name some parts to run only those."""

import os
from collections.abc import Callable, Iterator

import click
import torch

from benchmarks import filtering, overhead, scaling
from benchmarks.measure import Figure, check_targets, collect, in_fresh_process
from benchmarks.turns import RELEASED, ROOT, checkout_of, full_hash, take_turns
from benchmarks.workloads import WORKLOADS, seconds_per_image

FURTHER: dict[str, Callable[[], Iterator[Figure]]] = {
    "filtering": filtering.figures,
    "live": scaling.live_figures,
    "1024": scaling.size_figures,
    "bfloat16": scaling.bfloat16_figures,
    "overhead": overhead.figures,
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice([*WORKLOADS, *FURTHER]))
@click.option("--against", metavar="COMMIT", help="Run the workloads in turns with this commit, and print the ratios.")
@click.option("--repeats", type=click.IntRange(min=1), default=7, show_default=True, help="The best of these counts.")
def main(parts: tuple[str, ...], against: str | None, repeats: int) -> None:
    kernels = os.environ.setdefault("STYLEGAN_KERNELS", "native")
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads, {kernels} kernels")
    chosen = parts or ([*WORKLOADS] if against else [*WORKLOADS, *FURTHER])
    figures: list[Figure] = []
    if workloads := [name for name in chosen if name in WORKLOADS]:
        if against:
            figures += _compare(workloads, against, repeats)
        else:
            _report(workloads, repeats)
    if further := [name for name in chosen if name in FURTHER]:
        print("\n| What | Measured | Target |\n|---|---|---|")
    for name in further:
        for figure in in_fresh_process(collect, FURTHER[name]):
            print(f"| {figure.name} | {figure.text} | {figure.target} |", flush=True)
            figures.append(figure)
    check_targets(figures)


def _report(workloads: list[str], repeats: int) -> None:
    print("\n| Workload | Seconds per image | Peak MB |\n|---|---|---|")
    for name in workloads:
        (turns,) = take_turns("benchmarks.workloads", [(ROOT, {"name": name})], repeats)
        print(f"| {name} | {seconds_per_image(turns):.3f} | {turns[-1]['mb']:,.0f} |", flush=True)


def _compare(workloads: list[str], commit: str, repeats: int) -> Iterator[Figure]:
    """The targets apply only against the released commit."""
    with checkout_of(commit) as older:
        has_targets = full_hash(commit) == full_hash(RELEASED)
        print(f"\n| Workload | Seconds per image | At {commit} | Times as fast | Target | Peak MB | At {commit} |")
        print("|---" * 7 + "|")
        for name in workloads:
            runs = [(folder, {"name": name}) for folder in (ROOT, older)]
            new, old = take_turns("benchmarks.workloads", runs, repeats)
            seconds, seconds_before, mb, mb_before = (
                seconds_per_image(new),
                seconds_per_image(old),
                new[-1]["mb"],
                old[-1]["mb"],
            )
            least, most = (WORKLOADS[name].target, mb_before) if has_targets else (None, None)
            speed = Figure(f"Speed of {name}", seconds_before / seconds, "{:.2f}x", at_least=least)
            memory = Figure(f"Peak MB of {name}", mb, "{:,.0f}", at_most=most)
            cells = (
                f"{seconds:.3f}",
                f"{seconds_before:.3f}",
                speed.text,
                speed.target,
                memory.text,
                f"{mb_before:,.0f}",
            )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
            yield from (speed, memory)


if __name__ == "__main__":
    main()
