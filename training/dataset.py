"""Datasets under the reference's module name. The code is in `stylegan.data`."""

from stylegan.data.dataset import Dataset
from stylegan.data.image_folder import ImageFolderDataset

__all__ = ["Dataset", "ImageFolderDataset"]
