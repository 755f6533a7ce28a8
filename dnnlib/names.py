"""Objects named by dotted paths, as in `class_name` options. Never pass these a name from an untrusted file."""

import pkgutil
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def get_obj_by_name(name: str) -> Any:
    """Import and return the object with this dotted name. A leading `np.` means `numpy.`."""
    return pkgutil.resolve_name(re.sub(r"^np\.", "numpy.", name))


def import_from_working_directory() -> None:
    """Add the working directory to the end of `sys.path`, so that the user's modules are found.

    Python does that for `python -m`, but not for an installed command.
    """
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def call_func_by_name(*args: Any, func_name: str | Callable[..., Any] | None = None, **kwargs: Any) -> Any:
    """Call `func_name`, which is a dotted name or the function itself, with the other arguments."""
    if func_name is None:
        raise TypeError("a dotted name is required, such as 'torch.optim.Adam'")
    return (func_name if callable(func_name) else get_obj_by_name(func_name))(*args, **kwargs)


def construct_class_by_name(*args: Any, class_name: str | Callable[..., Any] | None = None, **kwargs: Any) -> Any:
    """Construct `class_name`, which is a dotted name or the class itself, with the other arguments."""
    return call_func_by_name(*args, func_name=class_name, **kwargs)
