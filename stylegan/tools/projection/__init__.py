"""Finding the w that draws a given picture, and tuning the generator to close the gap that is left."""

from stylegan.tools.projection.search import Projection, Schedule, project, project_many
from stylegan.tools.projection.target import psnr, read_target
from stylegan.tools.projection.tuning import tune

__all__ = ["Projection", "Schedule", "project", "project_many", "psnr", "read_target", "tune"]
