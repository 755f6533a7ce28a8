"""The values that follow from the resolution when the user gives none."""

import dataclasses
import math

from metrics.catalogue import QUICK
from stylegan._families import FAMILIES
from stylegan._shapes import Resolution, as_size
from training.config.settings import Settings


def _takes_papers_batch(settings: Settings) -> bool:
    return FAMILIES[settings.generator].is_alias_free and settings.edition == "stylegan3"


def _images_per_device(settings: Settings, side: int) -> int:
    if _takes_papers_batch(settings):
        share = math.ceil(32 / settings.gpus)  # The paper's batch, in whole groups of 4 where a device has that many.
        return share if share < 4 else share + -share % 4
    # The older edition's rule: what fitted the GPUs of that time, up to 64 in all. Larger batches learn less per image.
    return max(min(4096 // side, 32, 64 // settings.gpus), 1)


def _default_ema_kimg(batch: int) -> float:
    """The half-life of the generator's moving average: 10 kimg at a batch of 32, and as many steps at any other."""
    return batch * 10 / 32


def complete(settings: Settings, resolution: Resolution, on_cuda: bool) -> Settings:
    """`settings` with the batch, learning rates, widths and schedules filled in."""
    pixels = math.prod(as_size(resolution))
    side = 2 ** round(math.log2(pixels) / 2)  # The side of the power-of-two square with about as many pixels.
    per_device = _images_per_device(settings, side)
    if settings.batch is None and settings.batch_gpu is not None:
        per_device = math.ceil(per_device / settings.batch_gpu) * settings.batch_gpu
    batch = settings.batch or per_device * settings.gpus
    share = max(batch // settings.gpus, 1)
    # The older edition derives the other values from its own batch size, and only then applies --batch.
    basis = per_device * settings.gpus if settings.edition == "stylegan2-ada" else batch
    rate = 0.002 if side >= 1024 else 0.0025
    defaults = {
        "batch": batch,
        "batch_gpu": share,
        "gamma": settings.gamma_scale * pixels / basis,
        "glr": rate,
        "dlr": rate,
        "cbase": 32768 if side >= 512 else 16384,
        "mbstd_group": min(max(basis // settings.gpus, 1), 4),
        "ema_kimg": _default_ema_kimg(basis),
        "blur_fade_kimg": batch * 200 / 32 if settings.blur_init_sigma or settings.generator == "stylegan3-r" else None,
        "workers": 3 if on_cuda else 0,
        "metrics": ["fid50k_full"] if on_cuda else [QUICK],
    }
    unset = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return dataclasses.replace(settings, **unset)  # type: ignore[arg-type]
