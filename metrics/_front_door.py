"""`stylegan.evaluate`."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import torch

from dnnlib._messages import called_from_python, routing
from dnnlib.errors import UserError
from metrics.catalogue import QUICK
from metrics.metric_main import calc_metric, check_metrics, fetch_detectors, look_up
from metrics.options import MetricOptions
from metrics.progress import ProgressMonitor
from metrics.scoring import _DATASET, _dataset_kwargs, _read_generator
from stylegan._shapes import ImageShape, as_resolution, image_shape
from stylegan.choices import parse_names
from stylegan.data._from_python import as_path
from stylegan.data.image_folder import ImageFolderDataset
from stylegan.data.preparation import Workshop
from stylegan.data.sources import open_source
from stylegan.devices import pick_device
from stylegan.formats.description import is_model
from stylegan.networks.precision import use_precision
from stylegan.runs import holds_runs
from stylegan.tools.sampling import can_move

_KEYWORDS = {name: name for name in ("data", "metrics", "device", "precision")} | {"metric-samples": "samples"}


def evaluate(
    G: Any,
    data: Any = None,
    metrics: str | Sequence[str] = (QUICK,),
    *,
    samples: int | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    precision: str = "auto",
    verbose: bool = False,
) -> dict[str, float]:
    """Score a generator, or a set of generated images, against real ones. No file is added to any run.

    Args:
        G: A generator, or anything that `load` takes, or generated images in any form that `data` can have.
        data: The real images, in any form that `train` takes. They are cropped and resized to the generated ones.
            A model file or a run knows its own training set, so then this can be left out.
        metrics: Names such as `"fid50k_full"` or `"kd_dinov2"`. docs/metrics.md lists them.
        samples: How many generated images to use, if not each metric's own count.
        seed: Chooses those images.
        device: Where to compute. The default is a generator's own device, and `auto` for anything else.
        precision: The generator's, as for `use_precision`.
        verbose: Print the progress.

    Returns:
        The values by name, such as `{"kd_dinov2": 3.1}`. Some metrics give more than one.

    Raises:
        dnnlib.errors.UserError: Something is wrong with the arguments or the data.
    """
    with called_from_python(_KEYWORDS, verbose):
        names = parse_names(metrics) if isinstance(metrics, str) else list(metrics)
        check_metrics(names, can_move=True)
        own_device = next(G.parameters()).device if isinstance(G, torch.nn.Module) else "auto"
        options: dict[str, Any] = {"device": pick_device(device or own_device), "num_samples": samples, "seed": seed}
        options |= _subjects(G, None if data is None else as_path(data), names)
        for name in names:
            fetch_detectors(name, MetricOptions(**options))
        values: dict[str, float] = {}
        with use_precision(precision):
            for name in names:
                values |= calc_metric(name, **options, progress=ProgressMonitor(verbose=routing().prints)).results
        return values


def _subjects(G: Any, data: str | None, names: Sequence[str]) -> dict[str, Any]:
    """The keywords of `MetricOptions` that say what is compared with what."""
    stored = None
    if not isinstance(G, torch.nn.Module):
        source = os.fspath(G) if isinstance(G, str | os.PathLike) else None
        if source is None or not (holds_runs(source) or is_model(source)):
            return _image_subjects(as_path(G), data, names)
        G, stored = _read_generator(source)
    check_metrics(names, can_move(G))
    return {"G": G, "dataset_kwargs": _dataset_kwargs(image_shape(G), data, stored)}


def _image_subjects(generated: str, data: str | None, names: Sequence[str]) -> dict[str, Any]:
    for name in names:
        if not look_up(name).takes_images:
            raise UserError(f"{name} needs the generator itself, not its images. Give a model, or leave it out.")
    with contextlib.closing(ImageFolderDataset(generated, resize=True, resolution=_common_size(generated))) as images:
        shape = ImageShape(*images.image_shape)
    reading = {"resolution": as_resolution(shape.size), "resize": True, "channels": shape.channels}
    return {
        "generated_kwargs": {"class_name": _DATASET, "path": generated, **reading},
        "dataset_kwargs": _dataset_kwargs(shape, data, None),
    }


def _common_size(source: str) -> tuple[int, int]:
    """Generated images keep their size, whether or not one of our networks could have it."""
    with contextlib.closing(open_source(source)) as pictures:
        return Workshop(pictures).survey().common_size
