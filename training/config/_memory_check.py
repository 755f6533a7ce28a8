"""Refusing a run that cannot fit in main memory, before anything is allocated.

Running out of it kills a process with no message. A GPU's allocator raises instead, so its memory is not judged here.
"""

import math

from torch import nn

from stylegan import _limits
from stylegan._footprint import feature_map_bytes
from training.config._config import Config

_KEPT_FOR_LEARNING = 3  # Each trainable weight also has a gradient and Adam's two moments.
_BATCHES_PER_WORKER = 2  # The loader's `prefetch_factor`.


def check_memory(config: Config, image_shape: list[int], G: nn.Module, D: nn.Module) -> None:
    """Raise an error if the networks, the batches or the grid cannot fit. The networks may be on the meta device."""
    is_on_cpu = config.hardware.device.startswith("cpu")
    weights = [*G.parameters(), *D.parameters()]
    need = sum(weight.nbytes for weight in weights)  # They are made on the CPU, wherever they then go.
    if is_on_cpu:
        need += _KEPT_FOR_LEARNING * sum(weight.nbytes for weight in weights if weight.requires_grad)
        need += sum(weight.nbytes for weight in G.parameters()) + max(feature_map_bytes(G), default=0)
    what = f"Networks of {sum(weight.numel() for weight in weights):,} weights"
    _limits.check_memory(need, what, "Lower --cbase, --cmax or --resolution, or z_dim or w_dim.")

    # The pixels are read, stacked, and on the device turned into float32.
    copies = max(_BATCHES_PER_WORKER * config.data.workers, 2) + (4 if is_on_cpu else 0)
    way_out = "Lower --batch or --workers." if config.data.workers else "Lower --batch."
    need = copies * config.batch_per_rank * math.prod(image_shape)
    _limits.check_memory(need, f"Batches of {config.batch_per_rank:,} images", way_out)

    if columns := config.reporting.grid:
        _limits.check_grid(columns * (config.reporting.grid_rows or columns), image_shape, "Lower the setting grid.")
