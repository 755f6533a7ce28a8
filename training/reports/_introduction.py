"""What a run reports before its first step: the layers of its networks, and how it will use the device."""

import torch

from dnnlib._messages import inform
from dnnlib.durations import format_time_brief
from stylegan.devices import is_out_of_memory
from torch_utils.summary import _summarise
from training.reports._console import tell_detail
from training.trainer import Trainer


def introduce(trainer: Trainer) -> None:
    """Log a table of each network's layers, and say how many images each device takes at a time."""
    config, schedule = trainer.config, trainer.config.schedule
    try:
        tell_detail(_layer_tables(trainer), config.reporting.verbose)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):  # If memory ran out, the first step will find a micro-batch that fits.
            raise
    if schedule.fit_batch_gpu and (trainer.device.type == "cuda" or trainer.micro_batch != schedule.batch_gpu):
        at_once = f"{trainer.micro_batch} of its {config.batch_per_rank} images at a time"
        inform(f"Each device takes {at_once}, which was fitted to its memory. --batch-gpu sets that number.")
    if schedule.minutes and trainer.clock.seconds and not trainer.is_done:
        left = format_time_brief(60 * schedule.minutes - trainer.clock.seconds)
        inform(f"The run has {left} left of its {schedule.minutes:g} minutes.")


@torch.no_grad()
def _layer_tables(trainer: Trainer) -> str:
    z, c = (torch.ones(1, size, device=trainer.device) for size in (trainer.G.z_dim, trainer.G.c_dim))
    with trainer.undisturbed():
        image, tables = _summarise(trainer.G_ema, [z, c])
        return tables + _summarise(trainer.D, [image, c])[1] if "D" in trainer.players else tables
