"""Finding the w that draws a given picture, and tuning the generator to close the gap that is left."""

from stylegan.projection.search import Projection, Schedule, project
from stylegan.projection.target import psnr, read_target
from stylegan.projection.tuning import tune

__all__ = ["Projection", "Schedule", "project", "psnr", "read_target", "tune"]
