"""The building blocks of metrics, under the module name that the reference uses."""

from metrics.feature_stats import FeatureStats
from metrics.features import (
    compute_feature_stats_for_dataset,
    compute_feature_stats_for_generator,
    get_feature_detector,
)
from metrics.options import MetricOptions
from metrics.progress import ProgressMonitor

__all__ = [
    "FeatureStats",
    "MetricOptions",
    "ProgressMonitor",
    "compute_feature_stats_for_dataset",
    "compute_feature_stats_for_generator",
    "get_feature_detector",
]
