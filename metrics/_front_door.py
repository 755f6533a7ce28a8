"""The implementation of `stylegan.evaluate`."""

import os
from collections.abc import Sequence
from typing import Any, cast

import torch

from dnnlib._messages import called_from_python, inform, routing
from metrics import _copy_report, _subjects
from metrics.catalogue import QUICK
from metrics.metric_main import calc_metric, check_metrics, fetch_detectors
from metrics.options import MetricOptions
from metrics.progress import ProgressMonitor
from stylegan._protocol import Generator
from stylegan.choices import parse_names
from stylegan.data._from_python import as_path
from stylegan.devices import pick_device
from stylegan.formats.description import is_model
from stylegan.formats.snapshot import file_of
from stylegan.networks.precision import use_precision
from stylegan.runs import holds_runs

_KEYWORDS = {name: name for name in ("data", "metrics", "device", "precision", "sheet", "labels")}
_KEYWORDS |= {"metric-samples": "samples", "held-out": "held_out"}


def evaluate(
    G: Any,
    data: Any = None,
    metrics: str | Sequence[str] = (QUICK,),
    *,
    samples: int | None = None,
    seed: int = 0,
    labels: str | os.PathLike[str] | None = None,
    held_out: Any = None,
    sheet: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    precision: str = "auto",
    verbose: bool = False,
) -> dict[str, float]:
    """Compute quality metrics for a generator, or for a set of generated images. No file is added to any run.

    Args:
        G: A generator, or anything that `load` takes, or generated images in any form that `data` can have.
        data: The real images, in any form that `train` takes. They are cropped and resized to the generated ones.
            A model file or a run records its training set, so for those this can be omitted.
        metrics: Names such as `"fid50k_full"` or `"kd_dinov2"`. docs/metrics.md lists them.
        samples: How many generated images to use, if not each metric's own count.
        seed: The seed of those generated images.
        labels: The table that labels the real images, for a conditional generator, if it is not found automatically.
        held_out: Real images that were not trained on, as the baseline of `memorisation`.
        sheet: An image file in which `memorisation` shows the samples that most resemble copies. A JSON file of the
            same name then lists every copy with the training file that it repeats.
        device: Where to compute. The default is a generator's own device, and `auto` for anything else.
        precision: The precision in which the generator runs, as for `use_precision`.
        verbose: Print the progress, and what `memorisation` has found.

    Returns:
        The values by name, such as `{"kd_dinov2": 3.1}`. Some metrics give more than one.

    Raises:
        dnnlib.errors.UserError: Something is wrong with the arguments or the data.
    """
    with called_from_python(_KEYWORDS, verbose):
        names = parse_names(metrics) if isinstance(metrics, str) else list(metrics)
        check_metrics(names, can_move=True)
        _copy_report.check_destination(sheet, names)
        own_device = next(G.parameters()).device if isinstance(G, torch.nn.Module) else "auto"
        options: dict[str, Any] = {"device": pick_device(device or own_device), "num_samples": samples, "seed": seed}
        options |= _subjects_of(G, names, data, held_out).with_labels(labels).options | {"picture": sheet}
        for name in names:
            fetch_detectors(name, MetricOptions(**options))
        values: dict[str, float] = {}
        with use_precision(precision):
            for name in names:
                result = calc_metric(name, **options, progress=ProgressMonitor(verbose=routing().prints))
                values |= result.results
                if name == "memorisation":
                    inform(_copy_report.summary(result, sheet))
        return values


def _subjects_of(G: Any, names: Sequence[str], *sets: Any) -> _subjects.Subjects:
    data, held_out = (None if images is None else as_path(images) for images in sets)
    if isinstance(G, torch.nn.Module):
        return _subjects.of_generator(cast(Generator, G), names, data, held_out)
    if isinstance(G, str | os.PathLike) and (holds_runs(source := os.fspath(G)) or is_model(source)):
        return _subjects.of_model(file_of(source), names, data, held_out)
    return _subjects.of_images(as_path(G), names, data, held_out)
