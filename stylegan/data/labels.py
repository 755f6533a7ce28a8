"""A dataset's labels, and the functions that read them from `dataset.json`, from folder names or from values."""

from stylegan.data._folder_labels import common_folder, from_folders, from_topmost_folders
from stylegan.data._json_labels import FILE_NAME, from_json
from stylegan.data._label_values import Labels, Unlabelled, from_values, in_order

__all__ = [
    "FILE_NAME",
    "Labels",
    "Unlabelled",
    "common_folder",
    "from_folders",
    "from_json",
    "from_topmost_folders",
    "from_values",
    "in_order",
]
