"""Measures the memory that the metrics take at their full size. It takes about ten minutes on one core."""

import time

import click
import torch

from benchmarks.measure import in_fresh_process, peak_mb
from metrics import distances
from metrics.feature_stats import FeatureStats

_BATCH = 64


@click.command(help=__doc__)
def main() -> None:
    few, many = (in_fresh_process(_frechet, count) for count in (5_000, 50_000))
    click.echo(f"FID: {few:.0f} MB at 5,000 samples, and {many:.0f} at 50,000")
    start, peak = time.perf_counter(), in_fresh_process(_precision_and_recall, 50_000)
    click.echo(f"Precision and recall, 50,000 x 50,000: {peak:.0f} MB, {time.perf_counter() - start:.0f} s")
    if many > 1.05 * few or peak > 4000:
        raise click.ClickException("The targets are no growth, and 4 GB.")


def _gathered(count: int, width: int, **capture: bool) -> FeatureStats:
    stats = FeatureStats(max_items=count, **capture)
    while not stats.is_full():
        stats.append_torch(torch.rand(_BATCH, width))
    return stats


def _frechet(count: int) -> float:
    """The whole process's peak, as below."""
    real, generated = (_gathered(size, 2048, capture_mean_cov=True) for size in (3_000, count))
    distances.frechet_distance(real.get_mean_cov(), generated.get_mean_cov())
    return peak_mb()


def _precision_and_recall(count: int) -> float:
    real, generated = (_gathered(count, 4096, capture_all=True, half=True) for _ in range(2))
    distances.precision_and_recall(real.get_all_torch(), generated.get_all_torch())
    return peak_mb()


if __name__ == "__main__":
    main()
