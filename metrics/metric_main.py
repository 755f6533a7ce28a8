"""Computing a metric by its name, and reporting the result."""

import copy
import difflib
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from dnnlib import EasyDict
from dnnlib.durations import format_time
from dnnlib.errors import UserError
from dnnlib.files import append_line
from metrics import sharding
from metrics.catalogue import LEAST_SAMPLES, METRICS, Metric
from metrics.options import MetricOptions
from stylegan.perception import detectors
from stylegan.runs import Run

_registered: dict[str, Callable[[MetricOptions], Mapping[str, float]]] = {}


def register_metric(fn: Callable[[MetricOptions], Mapping[str, float]]) -> Callable[..., Mapping[str, float]]:
    """Register `fn(opts)` as a metric under the function's name. It returns a dictionary of numbers."""
    _registered[fn.__name__] = fn
    return fn


def list_valid_metrics() -> list[str]:
    return list(METRICS | _registered)


def is_valid_metric(metric: str) -> bool:
    return metric in list_valid_metrics()


def look_up(name: str) -> Metric:
    if name in _registered:
        return Metric(lambda opts, _samples: dict(_registered[name](opts)), better=None)
    if name not in METRICS:
        similar = difflib.get_close_matches(name, list_valid_metrics(), n=1)
        advice = f"Did you mean {similar[0]}? " if similar else ""
        raise UserError(f"There is no metric {name!r}. {advice}Choose from none, {', '.join(list_valid_metrics())}.")
    return METRICS[name]


def check_metrics(names: Iterable[str], can_move: bool) -> None:
    """Raise `UserError` for unknown metrics, and for those that need StyleGAN3 unless the generator `can_move`."""
    for name in names:
        if look_up(name).needs_stylegan3 and not can_move:
            raise UserError(f"{name} measures equivariance, which needs a StyleGAN3 generator. Leave it out.")


def fetch_detectors(metric: str, opts: MetricOptions) -> None:
    """Load the detectors that a metric needs. If any rank fails to, every rank raises."""
    sharding.on_all(opts, lambda: [detectors.load(name, opts.device).identity for name in look_up(metric).detectors])


def calc_metric(metric: str, **kwargs: Any) -> EasyDict:
    """Compute a metric. The keywords are those of `MetricOptions`. All ranks call this, and all get the result."""
    started, definition, opts = time.perf_counter(), look_up(metric), MetricOptions(**kwargs)
    if opts.num_samples is not None and opts.num_samples < LEAST_SAMPLES:
        raise UserError(f"A metric needs at least {LEAST_SAMPLES} samples. Raise --metric-samples.")
    fetch_detectors(metric, opts)
    with sharding.failing_together(opts):
        # Copied, because some metrics change the generator's buffers.
        opts.G = opts.G and copy.deepcopy(opts.G).eval().requires_grad_(False).to(opts.device)
        values = definition.compute(opts, opts.num_samples or definition.samples)
    if metric in _registered:
        results = sharding.on_first(opts, lambda: values)
    else:
        results = {metric + suffix: n for suffix, n in values.items()} if isinstance(values, dict) else {metric: values}
    seconds = time.perf_counter() - started
    times = {"total_time": seconds, "total_time_str": format_time(seconds)}
    return EasyDict(results=EasyDict(results), metric=metric, **times, num_gpus=opts.num_gpus, **opts.facts)  # type: ignore[arg-type]


def report_metric(
    result_dict: Mapping[str, Any],
    run_dir: str | os.PathLike[str] | None = None,
    snapshot_pkl: str | os.PathLike[str] | None = None,
) -> None:
    """Print a line of JSON and, if `run_dir` exists, add it to the metric's file there."""
    print(line := json.dumps(_record_of(result_dict, run_dir, snapshot_pkl), default=str))
    if run_dir is not None and Path(run_dir).is_dir():
        append_line(Run(run_dir).score_file(result_dict["metric"]), line)


def _record_of(
    result: Mapping[str, Any], run_dir: str | os.PathLike[str] | None, snapshot: str | os.PathLike[str] | None
) -> dict[str, Any]:
    if run_dir is not None and snapshot is not None:
        snapshot = os.path.relpath(snapshot, run_dir)
    return {**result, "snapshot_pkl": snapshot, "timestamp": time.time()}
