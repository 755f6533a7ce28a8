"""What `--cfg=quick` chooses for the device, the data and the time. Whatever the user has stated stays."""

import dataclasses
import math
from typing import Any

import torch
import torch.nn.functional as F

from stylegan.data.dataset import Dataset
from stylegan.perception import detectors
from stylegan.perception.weights import Unavailable
from training.config.derived import _default_ema_kimg
from training.config.settings import Settings, spelling
from training.methods._examples import examples_of

# For runs of at least so many minutes: the side of the images, and cbase.
_ON_A_CPU = {0: (32, 1024), 10: (64, 1024), 60: (64, 2048), 240: (128, 4096)}
_ON_A_GPU = {0: (64, 8192), 10: (128, 8192), 60: (256, 16384)}  # Not tuned.
# In `alignment`, flowers measure 0.2, centred sunflowers 0.3, and clothes and emoji faces 0.6 to 0.7.
# Fitting helps only the last two.
_ALIGNED = 0.45
_FEW_PICTURES = 500  # Mirror images included. With fewer, the critic would memorise them unless they are augmented.
_NARROW = 128  # Networks with no more channels than this learn best at a high rate.
_HALF_LIVES = 6  # After so many, the average of a fine-tuned generator keeps under 2% of the source model.
_FROM_A_MODEL = "cbase", "cmax"


def _size(s: Settings) -> tuple[int, int]:
    sizes = _ON_A_GPU if s.device.startswith("cuda") else _ON_A_CPU
    return sizes[max(least for least in sizes if least <= (s.minutes or 10))]


def largest_side(s: Settings) -> int:
    """The largest side that the images get, unless the user gives a resolution."""
    return _size(s)[0]


def alignment(dataset: Dataset) -> float:
    """How well the edges of an image agree with those of the most similar other one, as a mean correlation."""
    pixels, _ = examples_of(dataset, 64)
    small = F.adaptive_avg_pool2d(pixels.float(), 16)
    edges, mirrored = (
        F.normalize(torch.cat([x.diff(dim=dim).flatten(1) for dim in (2, 3)], 1)) for x in (small, small.flip(3))
    )
    likeness = edges @ edges.T
    is_same = torch.maximum(likeness, edges @ mirrored.T) > 0.999
    return likeness.masked_fill(is_same, 0).amax(1).mean().item()


def choose(s: Settings, dataset: Dataset, dry_run: bool) -> tuple[Settings, dict[str, str], list[str]]:
    """The settings with the choices made, a line for the run's summary, and notes."""
    on_gpu, side = s.device.startswith("cuda"), math.isqrt(math.prod(dataset.image_shape[1:]))
    cbase = max(_size(s)[1], 8 * 2 ** math.ceil(math.log2(side)))
    critic, notes = (s.critic, []) if "critic" in s.stated else _available_critic(on_gpu, dry_run)
    has_own_loss = s.loss_class or s.d_class
    is_alone = s.critic_only if "critic_only" in s.stated else critic != "none" and not (on_gpu or has_own_loss)
    has_pictures = type(dataset) is not Dataset  # A dry run does not download them.
    should_fit = not s.resume and has_pictures and (critic == "none" or alignment(dataset) > _ALIGNED)
    should_fit = s.fit_first > 0 if "fit_first" in s.stated else should_fit
    cmax = s.cmax if s.resume or "cmax" in s.stated else min(cbase // 16, 512)
    rate = 0.01 if cmax <= _NARROW else 0.0025
    choices: dict[str, Any] = {
        "cbase": cbase,
        "cmax": cmax,
        "batch": (32 if on_gpu else 8) * s.gpus,
        "glr": rate,
        "critic": critic,
        "critic_only": is_alone,
        "critic_augment": "translation" if critic != "none" and len(dataset) < _FEW_PICTURES else "",
        "fit_first": 0.15 if should_fit else 0,
        "anchor": 4 if should_fit else 0,
        "share_fakes": not s.loss_class,
    }
    if not (is_alone or on_gpu):
        choices |= {"dlr": rate, "gamma": 0.5 * (side / 32) ** 2, "aug": s.aug if s.diffaugment else "noaug"}
    if s.resume and s.kimg < _HALF_LIVES * _default_ema_kimg(s.batch or choices["batch"]):
        choices["ema_kimg"] = float(f"{s.kimg / _HALF_LIVES:.2g}")
    made = {
        name: value
        for name, value in choices.items()
        if name not in s.stated and not (s.resume and name in _FROM_A_MODEL)
    }
    told = " ".join(f"{spelling(name)}={1 if value is True else value}" for name, value in made.items() if value)
    return dataclasses.replace(s, **made), {"Chosen for you": told}, notes


def _available_critic(on_gpu: bool, dry_run: bool) -> tuple[str, list[str]]:
    notes = []
    for name in ("dinov2", "resnet18") if on_gpu else ("resnet18",):
        try:
            if not dry_run:
                detectors.load(name, torch.device("cpu"))
        except Unavailable as error:
            notes.append(f"Warning: training goes on without the {name} critic, and will learn more slowly. {error}")
        else:
            return name, notes
    return "none", notes
