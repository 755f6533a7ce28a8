"""Scoring a model file or a set of generated images, as `stylegan metrics` does."""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any

from dnnlib import EasyDict
from dnnlib._messages import encodable
from dnnlib.errors import UserError
from dnnlib.files import append_line
from dnnlib.notices import notify_once
from metrics import _copy_report, _subjects
from metrics.metric_main import _record_of, calc_metric, fetch_detectors, look_up, report_metric
from metrics.options import MetricOptions
from metrics.progress import ProgressMonitor
from stylegan.data.sources import name_of
from stylegan.devices import pick_device
from stylegan.formats.snapshot import file_of
from stylegan.networks.precision import use_precision
from stylegan.runs import Run
from torch_utils import distributed


def score(
    network: str | None,
    metrics: Sequence[str],
    *,
    data: str | None = None,
    mirror: bool | None = None,
    device: str = "auto",
    precision: str = "auto",
    verbose: bool = True,
    generated: str | None = None,
    labels: str | None = None,
    held_out: str | None = None,
    sheet: str | os.PathLike[str] | None = None,
    **options: Any,
) -> list[EasyDict]:
    """Compute and print metrics, and save them in the run's folder if `network` is in one. All ranks call this.

    Without `data`, the real images are the training set that the file records. `generated` images can replace
    `network`. `labels`, `held_out` and `sheet` are as in `stylegan.evaluate`. `options` are passed to `MetricOptions`.
    """
    for name in metrics:
        look_up(name)
    _copy_report.check_destination(sheet, metrics)
    if network is not None and generated is None:
        subjects = _subjects.of_model(network := file_of(network), metrics, data, held_out)
        sheet = sheet or (subjects.run or Run("")).memorisation_file(network)
    elif generated is not None and network is None:
        subjects = _subjects.of_images(generated, metrics, data, held_out)
        sheet = sheet or Run("").memorisation_file(name_of(generated))
    else:
        raise UserError("Give one thing to score: a model with --network, or its images with --generated.")
    subjects = subjects.with_labels(labels)
    if subjects.options["dataset_kwargs"] and mirror is not None:
        subjects.options["dataset_kwargs"]["xflip"] = mirror
    options |= {"num_gpus": distributed.world_size(), "rank": distributed.rank()}
    options["device"] = distributed.own_device(pick_device(device))
    for name in metrics:
        fetch_detectors(name, MetricOptions(**options))

    results = []
    with use_precision(precision):
        for name in metrics:
            progress = ProgressMonitor(verbose=verbose)
            results.append(calc_metric(name, **subjects.options, progress=progress, picture=sheet, **options))
            if distributed.rank() == 0:
                _report(results[-1], subjects, network)
                if name == "memorisation" and verbose:
                    print(encodable(_copy_report.summary(results[-1], sheet), sys.stdout))
    return results


def _report(result: EasyDict, subjects: _subjects.Subjects, network: str | None) -> None:
    """Print and save a result. One on other data than the run's own goes to a separate file, outside the curves."""
    run = subjects.run
    if run is None or subjects.is_on_own_data(result):
        report_metric(result, run, network)
        return
    record = _record_of({**result, "data": subjects.options["dataset_kwargs"].get("path")}, run, network)
    print(line := json.dumps(record, default=str))
    append_line(run.other_scores_file, line)
    notify_once(f"Note: scores on other images than the run's own stay out of its curves, in {run.other_scores_file}.")
