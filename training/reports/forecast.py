"""What a run says before its first step: the networks' layers, and how long it will take."""

import time
from collections.abc import Callable
from typing import Any

import torch

from dnnlib._messages import inform
from dnnlib.durations import format_time_brief
from dnnlib.notices import notify
from stylegan.devices import describe, is_out_of_memory, synchronize
from stylegan.perception._backbones import load_backbone
from torch_utils.summary import _summarise
from training.trainer import Trainer

# An image costs G two forward passes and one backward, and D three forward passes, two backward and one half backward.
_G_PASSES, _D_PASSES = 4, 8
_CRITIC_PASSES = 3  # Of its backbone: two forward, and one backward with no weights' gradients.
_LONG_SEC = 2 * 86400


@torch.no_grad()
def introduce(trainer: Trainer) -> None:
    try:
        with trainer.undisturbed():
            _introduce(trainer)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):  # If it is, the first step finds the batch that fits.
            raise


def _introduce(trainer: Trainer) -> None:
    config, schedule, device = trainer.config, trainer.config.schedule, trainer.device
    z, c = torch.ones(1, trainer.G.z_dim, device=device), torch.ones(1, trainer.G.c_dim, device=device)
    image, layers = _summarise(trainer.G_ema, [z, c])
    inform(layers)
    if "D" in trainer.players:
        inform(_summarise(trainer.D, [image, c])[1])
    if schedule.fit_batch_gpu and (device.type == "cuda" or trainer.micro_batch != schedule.batch_gpu):
        at_once = f"{trainer.micro_batch} of its {config.batch_per_rank} images at a time"
        inform(f"Each device takes {at_once}, which was fitted to its memory. --batch-gpu sets that number.")
    if schedule.minutes:
        left = format_time_brief(max(60 * schedule.minutes - trainer.clock.seconds, 0))
        inform(f"Training for {left} ({describe(device)}).\n")
        return

    def judge(images: torch.Tensor, labels: torch.Tensor) -> Any:
        return trainer.D(images if trainer.augment_pipe is None else trainer.augment_pipe(images), labels)

    per_image = _G_PASSES * _seconds_per_image(trainer.G_ema, z, c, trainer.micro_batch)
    if "D" in trainer.players:
        per_image += _D_PASSES * _seconds_per_image(judge, image, c, trainer.micro_batch)
    if config.methods.critic != "none":
        backbone, rgb = load_backbone(config.methods.critic, device), image[:, :1].expand(-1, 3, -1, -1)
        per_image += _CRITIC_PASSES * _seconds_per_image(lambda x, _: backbone(x), rgb, c, trainer.micro_batch)
    seconds = per_image * (1000 * schedule.kimg - trainer.nimg) / config.hardware.gpus
    (inform if seconds < _LONG_SEC else notify)(forecast(seconds, schedule.kimg, describe(device)) + "\n")


def forecast(seconds: float, kimg: float, hardware: str) -> str:
    if seconds < _LONG_SEC:
        return f"Training for {kimg:g} kimg should take roughly {format_time_brief(seconds)} ({hardware})."
    return (
        f"Warning: training for {kimg:g} kimg would take roughly {seconds / 86400:,.0f} days ({hardware}).\n"
        "The preset --cfg=quick trains a small network on the same --data in minutes. Between the two, lower "
        "--resolution, --cbase or --kimg, or fine-tune a trained network with --resume."
    )


def _seconds_per_image(network: Callable[..., Any], x: torch.Tensor, c: torch.Tensor, batch: int) -> float:
    """Timed on growing batches, up to `batch` or until one takes long enough to hide the overhead."""
    count = 1
    while True:
        inputs = torch.cat([x] * count), torch.cat([c] * count)
        for _ in range(2):  # The first call of a shape chooses its convolution algorithms.
            synchronize(x.device)
            start = time.perf_counter()
            network(*inputs)
            synchronize(x.device)
            seconds = time.perf_counter() - start
        if count == batch or seconds > 0.1:
            return seconds / count
        count = min(4 * count, batch)
