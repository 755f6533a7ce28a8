"""`EasyDict`, which pickles expect in this module, and the names that NVIDIA's `dnnlib.util` offers."""

from typing import Any

from dnnlib.download import is_url, open_url
from dnnlib.durations import format_time, format_time_brief
from dnnlib.files import make_cache_dir_path, set_cache_dir
from dnnlib.logger import Logger
from dnnlib.names import call_func_by_name, construct_class_by_name, get_obj_by_name

__all__ = [
    "EasyDict",
    "Logger",
    "call_func_by_name",
    "construct_class_by_name",
    "format_time",
    "format_time_brief",
    "get_obj_by_name",
    "is_url",
    "make_cache_dir_path",
    "open_url",
    "set_cache_dir",
]


class EasyDict(dict[str, Any]):
    """A dict whose keys are also attributes."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]

    def __setattr__(self, key: str, item: Any) -> None:
        self[key] = item

    def __delattr__(self, key: str) -> None:
        if key not in self:
            raise AttributeError(key)
        del self[key]
