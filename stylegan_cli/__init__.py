"""The `stylegan` command. Modules here import PyTorch only once a command runs, so that help is quick."""

import sys
from pathlib import Path

# `stylegan run` is used where a fork is on PYTHONPATH, whose dnnlib would hide the one that the command itself needs.
if sys.argv[1:2] == ["run"] and Path(sys.argv[0]).stem in ("stylegan", "-m"):
    sys.path.insert(0, str(Path(__file__).parents[1]))
