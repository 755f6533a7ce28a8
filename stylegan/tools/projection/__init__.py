"""Projection: finding the w that reproduces an image, and tuning the generator to remove the remaining error."""

from stylegan.tools.projection.search import Projection, Schedule, project, project_many
from stylegan.tools.projection.target import psnr, read_target
from stylegan.tools.projection.tuning import tune

__all__ = ["Projection", "Schedule", "project", "project_many", "psnr", "read_target", "tune"]
