"""Scoring a model file, as `calc_metrics.py` does."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dnnlib import EasyDict
from dnnlib.download import local_path
from dnnlib.errors import UserError
from dnnlib.notices import notify
from dnnlib.trust import is_trusted
from metrics.metric_main import calc_metric, check_metrics, fetch_detectors, look_up, report_metric
from metrics.options import MetricOptions
from metrics.progress import ProgressMonitor
from stylegan._protocol import Generator
from stylegan._shapes import ImageShape, as_resolution, image_shape
from stylegan.data.sources import resolve
from stylegan.devices import pick_device
from stylegan.formats.snapshot import file_of, read_snapshot
from stylegan.networks.precision import use_precision
from stylegan.runs import Run
from stylegan.tools.sampling import can_move
from torch_utils import distributed

_DATASET = "stylegan.data.image_folder.ImageFolderDataset"
_STOCK_NAMES = (_DATASET, "training.dataset.ImageFolderDataset")
_STORED_KEYS = ("path", "max_size", "xflip", "random_seed", "transform", "class_order")


def score(
    network: str,
    metrics: Sequence[str],
    *,
    data: str | None = None,
    mirror: bool | None = None,
    device: str = "auto",
    precision: str = "auto",
    verbose: bool = True,
    **options: Any,
) -> list[EasyDict]:
    """Print each result and, if `network` lies in a run's directory, keep it there. All ranks of a job call this.

    Without `data`, the pictures are those that the file says it was trained on. `options` go to `MetricOptions`.
    """
    for name in metrics:
        look_up(name)
    G, stored = _read_generator(network := file_of(network))
    check_metrics(metrics, can_move(G))
    dataset_kwargs = _dataset_kwargs(image_shape(G), data, stored)
    if dataset_kwargs and mirror is not None:
        dataset_kwargs["xflip"] = mirror
    options |= {"num_gpus": distributed.world_size(), "rank": distributed.rank()}
    options["device"] = distributed.own_device(pick_device(device))
    for name in metrics:
        fetch_detectors(name, MetricOptions(**options))

    path = local_path(network)
    run_dir = path.parent if path and path.is_file() and Run(path.parent).options_file.exists() else None
    picture = Run(run_dir or "").memorisation_file(network)
    results = []
    with use_precision(precision):
        for name in metrics:
            progress = ProgressMonitor(verbose=verbose)
            results.append(
                calc_metric(name, G=G, dataset_kwargs=dataset_kwargs, progress=progress, picture=picture, **options)
            )
            if distributed.rank() == 0:
                report_metric(results[-1], run_dir, network)
                if name == "memorisation" and verbose:
                    print(f"{picture} shows samples, each followed by its nearest training pictures.")
    return results


def _read_generator(source: str) -> tuple[Generator, Any]:
    """With what the file says of its data."""
    snapshot = read_snapshot(source, needs_discriminator=False)
    if snapshot["G_ema"] is None:
        raise UserError(f"{source} has no generator. Give a whole snapshot.")
    return snapshot["G_ema"], snapshot["training_set_kwargs"]


def _dataset_kwargs(images: ImageShape, data: str | None, stored: Any) -> dict[str, Any]:
    """What a file says of its data is not trusted: it may name any class, and any address."""
    shape = {"resolution": as_resolution(images.size), "resize": True, "channels": images.channels}
    if data is not None:
        framing = {"transform": stored["transform"]} if isinstance(stored, Mapping) and "transform" in stored else {}
        return {"class_name": _DATASET, "path": resolve(data), **shape, **framing}
    if not isinstance(stored, Mapping):
        return {}
    if stored.get("class_name") not in _STOCK_NAMES:
        return dict(stored) if is_trusted() else {}
    if not isinstance(path := stored.get("path"), str) or not Path(path).exists():
        notify(f"Note: the snapshot's data, {path!r}, is not on this machine.")
        return {}
    return {"class_name": _DATASET, **{key: stored[key] for key in _STORED_KEYS if key in stored}, **shape}
