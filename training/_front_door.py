"""`stylegan.train`."""

import gc
import os
from collections.abc import Iterable
from typing import Any

import torch

from dnnlib._messages import called_from_python
from dnnlib.errors import UserError
from dnnlib.trust import trusting
from stylegan.data._from_python import as_path
from stylegan.events import Callback
from stylegan.runs import Run
from training.config.presets import load_settings
from training.config.settings import RULES
from training.launch import _start
from training.reports._callbacks import Callbacks
from training.reports._console import ProgressBar, can_show_bar

_KEYWORDS = {name.replace("_", "-"): name for name in (*RULES, "config", "trust_code")} | {"continue": "carry_on=True"}


def train(
    data: Any = None,
    *,
    config: str | os.PathLike[str] | None = None,
    callbacks: Iterable[Callback] = (),
    carry_on: bool = False,
    progress: bool | None = None,
    verbose: bool = False,
    trust_code: bool | None = None,
    **settings: Any,
) -> Run:
    """Train a generator, as `stylegan train` does, and return the run.

    Only warnings are shown. The rest goes to the run's `log.txt`, and to the logger `stylegan` at the level INFO.
    PyTorch's global random generators are seeded.

    Args:
        data: The images. It can be a folder, archive or URL, a stack of images as an array or tensor, a PyTorch
            dataset or a list. Items are images or `(image, label)` pairs, and labels are learned with `cond=True`.
        config: A TOML or JSON file of settings, or the name of a preset. Keywords override it.
        callbacks: Functions that are called with each of `stylegan.events`.
        carry_on: Resume the newest run in `outdir` that had these settings, or start it if there is none.
        progress: Whether to show a progress bar. By default there is one in a notebook and on a terminal.
        verbose: Print everything that `stylegan train --verbose` prints.
        trust_code: Allow code that the model file or the run in `resume` carries or names.
        **settings: Any key of a config file, such as `cfg="stylegan3-t"`, `resolution="640x384"`, `kimg=200` or
            `resume=run`. `g_class`, `d_class`, `loss_class` and `loss_terms` take objects as well as names.

    Returns:
        The run, which gives access to its snapshots, scores and statistics.

    Raises:
        dnnlib.errors.UserError: Something is wrong with the arguments or the data, or the run was interrupted.
    """
    with called_from_python(_KEYWORDS, verbose), trusting(trust_code):
        listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        if invalid := [item for item in listed if isinstance(item, type) or not callable(item)]:
            raise UserError(f"callbacks must be functions or callable objects, and {invalid[0]!r} is neither.")
        bar = [ProgressBar(leave=True)] if (can_show_bar() if progress is None else progress) else []
        load_settings(config, **settings)  # Reports a wrong setting before the data is copied.
        given = load_settings(config, data=None if data is None else as_path(data), **settings)
        run = _start(given, carry_on, Callbacks([*bar, *listed]), verbose)
    if torch.cuda.is_initialized():
        gc.collect()  # A trainer and its parts refer to each other, and would hold on to the GPU's memory.
    return run
