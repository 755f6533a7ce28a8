"""Python imports this at startup when `stylegan run` has put the folder on `PYTHONPATH`.

A script may start another Python, of any version, which inherits that variable. So this file uses no recent syntax.
"""

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path

_FOLDER = Path(__file__).resolve().parent

if os.environ.get("STYLEGAN_RUN_PREFIX") == sys.prefix:
    sys.path.insert(0, str(_FOLDER.parents[2]))
    from stylegan_cli._forks.finder import Finder

    del sys.path[0]
    sys.meta_path.insert(0, Finder())

# This file hides the system's or the user's own, which must still run.
_hidden = importlib.machinery.PathFinder.find_spec(__name__, [p for p in sys.path if Path(p).resolve() != _FOLDER])
if _hidden and _hidden.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
