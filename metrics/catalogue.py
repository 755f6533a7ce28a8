"""The definitions of the built-in metrics, by name."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dnnlib import EasyDict
from dnnlib.errors import UserError
from dnnlib.notices import notify_once
from metrics import distances, sharding
from metrics.equivariance import equivariance
from metrics.feature_stats import FeatureStats
from metrics.features import (
    compute_feature_stats_for_dataset,
    compute_feature_stats_for_generator,
    get_feature_detector,
)
from metrics.memorisation import check_for_copies
from metrics.options import MetricOptions
from metrics.path_length import path_length

QUICK = "fd_resnet18"
LEAST_SAMPLES = 10

_KID_FOR_DETECTOR = {"inception": "kid50k_full", "dinov2": "kd_dinov2", "resnet18": "kd_resnet18"}
_MIN_REALS = 4


@dataclass(frozen=True)
class Metric:
    """A metric's definition. `compute(opts, samples)` returns a number, or several by the suffixes of their names."""

    compute: Callable[[MetricOptions, int], float | dict[str, float]]
    samples: int = 50_000
    detectors: tuple[str, ...] = ()
    # `min` or `max`: picks the better of two values of its first number. `None` if it cannot rank snapshots.
    better: Callable[..., float] | None = min
    needs_stylegan3: bool = False
    takes_images: bool = False  # Whether generated images can replace the generator.


def _features(
    opts: MetricOptions, samples: int, detector: str, max_real: int | None, whole_set: bool, **capture: Any
) -> tuple[FeatureStats, FeatureStats]:
    """Return the real and the generated features. The reals ignore any subset and, with `whole_set`, mirroring."""
    if opts.dataset_kwargs:
        opts.dataset_kwargs.update({"max_size": None, "xflip": False} if whole_set else {"max_size": None})
    detector_kwargs = {"return_features": True}
    real = compute_feature_stats_for_dataset(opts, detector, detector_kwargs, rel_hi=0, max_items=max_real, **capture)
    if real.num_items < _MIN_REALS:
        raise UserError(f"{real.num_items} real images are too few for this metric. It needs {_MIN_REALS}.")
    return real, _generated_features(opts, samples, detector, detector_kwargs, **capture)


def _generated_features(
    opts: MetricOptions, samples: int, detector: str, detector_kwargs: dict[str, bool], **capture: Any
) -> FeatureStats:
    if not opts.generated_kwargs:
        return compute_feature_stats_for_generator(opts, detector, detector_kwargs, max_items=samples, **capture)
    images = copy.copy(opts)
    images.dataset_kwargs, images.facts = EasyDict(opts.generated_kwargs, max_size=samples, random_seed=opts.seed), {}
    stats = compute_feature_stats_for_dataset(images, detector, detector_kwargs, **capture)
    if stats.num_items < LEAST_SAMPLES:
        raise UserError(f"{stats.num_items} generated images are too few for this metric. It needs {LEAST_SAMPLES}.")
    opts.facts |= {"detector": get_feature_detector(detector, opts.device).identity, "num_gen": stats.num_items}
    return stats


def _frechet(detector: str, max_real: int | None, whole_set: bool, opts: MetricOptions, samples: int) -> float:
    real, generated = _features(opts, samples, detector, max_real, whole_set, capture_mean_cov=True)
    if real.num_items < real.num_features and opts.rank == 0:
        notify_once(
            f"Warning: {real.num_items:,} real images are too few for a Fréchet distance on {real.num_features} "
            f"features. It comes out too high, and only compares snapshots on this set. KID has no such bias: use "
            f"--metrics={_KID_FOR_DETECTOR[detector]}."
        )
    return sharding.on_first(opts, lambda: distances.frechet_distance(real.get_mean_cov(), generated.get_mean_cov()))


def _kernel(detector: str, max_real: int, whole_set: bool, opts: MetricOptions, samples: int) -> float:
    both = _features(opts, samples, detector, max_real, whole_set, capture_all=True)

    def compute() -> float:
        real, generated = (stats.get_all_torch() for stats in both)
        return distances.kernel_distance(real, generated, seed=opts.seed)

    return sharding.on_first(opts, compute)


def _precision_and_recall(max_real: int, whole_set: bool, opts: MetricOptions, samples: int) -> dict[str, float]:
    real, generated = _features(opts, samples, "vgg16", max_real, whole_set, capture_all=True, half=True)
    shares = sharding.on_first(
        opts,
        lambda: distances.precision_and_recall(real.get_all_torch(), generated.get_all_torch(), device=opts.device),
    )
    return dict(zip(("_precision", "_recall"), shares, strict=True))


def _inception_score(opts: MetricOptions, samples: int) -> dict[str, float]:
    stats = _generated_features(opts, samples, "inception", {"no_output_bias": True}, capture_all=True)
    return dict(zip(("_mean", "_std"), distances.inception_score(stats.get_all_torch()), strict=True))


def _on_features(
    compute: Callable[..., float], detector: str, max_real: int | None, whole_set: bool = True, samples: int = 50_000
) -> Metric:
    return Metric(functools.partial(compute, detector, max_real, whole_set), samples, (detector,), takes_images=True)


def _precision_metric(max_real: int, whole_set: bool) -> Metric:
    compute = functools.partial(_precision_and_recall, max_real, whole_set)
    return Metric(compute, detectors=("vgg16",), better=None, takes_images=True)


def _path_length(space: str, anywhere: bool, crop: bool = True) -> Metric:
    compute = functools.partial(path_length, space=space, anywhere=anywhere, crop=crop)
    # It cannot rank snapshots, because a collapsed generator would win.
    return Metric(compute, detectors=("vgg16", "lpips"), better=None)


def _equivariance(motion: str) -> Metric:
    return Metric(functools.partial(equivariance, motion=motion), better=None, needs_stylegan3=True)


METRICS = {
    "fid50k_full": _on_features(_frechet, "inception", None),
    "kid50k_full": _on_features(_kernel, "inception", 1_000_000),
    "pr50k3_full": _precision_metric(200_000, whole_set=True),
    "fid50k": _on_features(_frechet, "inception", 50_000, whole_set=False),
    "kid50k": _on_features(_kernel, "inception", 50_000, whole_set=False),
    "pr50k3": _precision_metric(50_000, whole_set=False),
    "is50k": Metric(_inception_score, detectors=("inception",), better=max, takes_images=True),
    "ppl2_wend": _path_length("w", anywhere=False, crop=False),
    "ppl_zfull": _path_length("z", anywhere=True),
    "ppl_wfull": _path_length("w", anywhere=True),
    "ppl_zend": _path_length("z", anywhere=False),
    "ppl_wend": _path_length("w", anywhere=False),
    "eqt50k_int": _equivariance("whole"),
    "eqt50k_frac": _equivariance("fractional"),
    "eqr50k": _equivariance("rotation"),
    "fd_dinov2": _on_features(_frechet, "dinov2", None, samples=10_000),
    "kd_dinov2": _on_features(_kernel, "dinov2", 50_000, samples=2_000),
    "fd_resnet18": _on_features(_frechet, "resnet18", 10_000, samples=2_000),
    "kd_resnet18": _on_features(_kernel, "resnet18", 10_000, samples=2_000),
    "memorisation": Metric(check_for_copies, 1_000, better=None, takes_images=True),
}
