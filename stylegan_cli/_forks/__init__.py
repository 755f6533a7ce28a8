"""What `stylegan run` does inside a fork's processes.

The command puts `startup/` on `PYTHONPATH`, so Python itself installs the import hooks in the script's process and in
every process that descends from it. Nothing here imports PyTorch, or one of our packages by its usual name: the script
may still have to set environment variables, and those names belong to the fork.
"""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STARTUP = Path(__file__).resolve().with_name("startup")

OPERATORS = (
    "bias_act",
    "conv2d_gradfix",
    "conv2d_resample",
    "filtered_lrelu",
    "fma",
    "grid_sample_gradfix",
    "upfirdn2d",
)
PARTS = (*OPERATORS, "custom_ops", "sampler")
"""What is replaced, by the names that `--keep` takes."""

PREFIX_VARIABLE = "STYLEGAN_RUN_PREFIX"
KEPT_VARIABLE = "STYLEGAN_RUN_KEPT"
_PRINTED_VARIABLE = "STYLEGAN_RUN_SAID"


def environment(kept: tuple[str, ...]) -> dict[str, str]:
    """The variables for a Python process that is to have the hooks."""
    search_path = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))
    ours = {
        "PYTHONPATH": search_path,
        PREFIX_VARIABLE: sys.prefix,
        KEPT_VARIABLE: ",".join(kept),
        _PRINTED_VARIABLE: "",
    }
    return {**os.environ, **ours}


def say(message: str) -> None:
    """Print a message once. Child processes inherit the list of printed messages, and do not repeat them."""
    if message not in (said := os.environ.get(_PRINTED_VARIABLE, "")).splitlines():
        os.environ[_PRINTED_VARIABLE] = f"{said}{message}\n"
        print(f"stylegan run: {message}", file=sys.stderr, flush=True)
