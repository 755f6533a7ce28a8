"""Extracting the features of real and generated images with a detector."""

import contextlib
import functools
import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dnnlib import trust
from dnnlib.download import open_url
from dnnlib.errors import UserError
from dnnlib.files import make_cache_dir_path
from dnnlib.notices import notify_once
from metrics import sharding
from metrics.feature_stats import FeatureStats
from metrics.options import MetricOptions
from stylegan import _limits
from stylegan.data.cache import digest
from stylegan.images import quantise
from stylegan.perception import detectors
from stylegan.perception.weights import PUBLISHED
from stylegan.tools import sampling

_REFERENCE_FILES = {"inception-2015-12-05": "inception", "vgg16": "vgg16"}


def get_feature_detector(
    url: str, device: torch.device | str = "cpu", num_gpus: int = 1, rank: int = 0, verbose: bool = False
) -> Any:
    """Return a built-in detector by name or by the reference's URL. Any other file is code, and must be trusted."""
    name = _REFERENCE_FILES.get(Path(url).stem, url) if "nvidia.com/" in url else url
    return (
        detectors.load(name, torch.device(device))
        if name in PUBLISHED
        else _load_custom_detector(url, torch.device(device))
    )


@functools.cache
def _load_custom_detector(url: str, device: torch.device) -> Any:
    if not trust.is_trusted():
        raise UserError(f"The detector {url} would run code. If you trust whoever made it, set {trust.VARIABLE}=1.")
    with open_url(url) as file:
        return (torch.jit.load(file, "cpu") if url.endswith(".pt") else pickle.load(file)).eval().to(device)


def as_rgb(pixels: Tensor) -> Tensor:
    """Convert NCHW values from 0 to 255 to RGB. Greyscale is repeated, and transparent pixels go over white."""
    if pixels.shape[1] == 4:
        flat = 255 + (pixels[:, :3].float() - 255) * (pixels[:, 3:] / 255)
        return flat.round().byte() if pixels.dtype == torch.uint8 else flat
    return pixels.expand(-1, 3, -1, -1)


def generated_pixels(opts: MetricOptions, count: int, at_once: int | None = None) -> Tensor:
    """Generate `count` uint8 NCHW images, with random noise and no truncation."""
    at_once = at_once or sampling.batch_size(opts.G, opts.device)
    parts = zip(opts.draw_latents(count).split(at_once), opts.draw_labels(count).split(at_once), strict=True)
    images = torch.cat([opts.G(z, c, **opts.G_kwargs) for z, c in parts])
    if not images.isfinite().all():
        raise UserError("The generator's images are not finite. Try --precision=fp32, or an earlier snapshot.")
    return quantise(images)


def real_pixels(dataset: Any, items: Iterable[int]) -> Tensor:
    return torch.from_numpy(np.stack([dataset[index][0] for index in items]))


def compute_feature_stats_for_generator(
    opts: MetricOptions,
    detector_url: str,
    detector_kwargs: Mapping[str, Any],
    rel_lo: float = 0,
    rel_hi: float = 1,
    batch_size: int = 64,
    batch_gen: int | None = None,
    jit: bool = False,
    **stats_kwargs: Any,
) -> FeatureStats:
    """Return the features of `max_items` generated images. `jit` is accepted for compatibility, and ignored."""
    stats, detector = FeatureStats(**stats_kwargs), get_feature_detector(detector_url, opts.device)
    if stats.max_items is None:
        raise TypeError("max_items must say how many images to generate")

    at_once = batch_gen or sampling.batch_size(opts.G, opts.device)

    def features(items: range) -> np.ndarray:
        return detector(as_rgb(generated_pixels(opts, len(items), at_once)), **detector_kwargs).cpu().numpy()

    for rows in sharding.batches(opts, features, stats.max_items, batch_size, "Generated images", (rel_lo, rel_hi)):
        is_first = not stats.num_items
        stats.append(rows)
        # The features are collected in parts and then concatenated, which takes twice their size.
        if is_first and stats.capture_all:
            need = 2 * stats.max_items * stats.all_features[0][0].nbytes
            _limits.check_memory(need, f"The features of {stats.max_items:,} images", "Lower --metric-samples.")
    opts.facts |= {"detector": getattr(detector, "identity", detector_url), "num_gen": stats.num_items}
    return stats


def compute_feature_stats_for_dataset(
    opts: MetricOptions,
    detector_url: str,
    detector_kwargs: Mapping[str, Any],
    rel_lo: float = 0,
    rel_hi: float = 1,
    batch_size: int = 64,
    data_loader_kwargs: Mapping[str, Any] | None = None,
    max_items: int | None = None,
    **stats_kwargs: Any,
) -> FeatureStats:
    """Return the features of the first `max_items` real images, which are cached by the dataset's content.

    `data_loader_kwargs` is accepted for compatibility, and ignored.
    """
    detector = get_feature_detector(detector_url, opts.device)
    with opts.dataset(use_labels=False) as dataset:
        count = min(len(dataset), max_items or len(dataset))
        opts.facts["num_real"] = count
        path = None
        if opts.cache and (content := getattr(dataset, "content_id", None)):
            key = content, count, getattr(detector, "identity", detector_url), dict(detector_kwargs), stats_kwargs
            path = Path(make_cache_dir_path("gan-metrics", f"{digest(key)}.pkl"))
        if stats := sharding.on_first(opts, lambda: _cached(path)):
            return stats

        def features(items: range) -> np.ndarray:
            return detector(as_rgb(real_pixels(dataset, items).to(opts.device)), **detector_kwargs).cpu().numpy()

        stats = FeatureStats(max_items=count, **stats_kwargs)
        for rows in sharding.batches(opts, features, count, batch_size, "Real images", (rel_lo, rel_hi)):
            stats.append(rows)
    if path and opts.rank == 0:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stats.save(path)
        except OSError as error:
            notify_once(f"Note: cannot keep the real images' features in {path.parent}: {error.strerror}.")
    return stats


def _cached(path: Path | None) -> FeatureStats | None:
    with contextlib.suppress(Exception):  # A missing or damaged cache entry is computed again.
        return FeatureStats.load(path) if path else None
    return None
