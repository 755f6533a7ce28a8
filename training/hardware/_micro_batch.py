"""Finding how many images a device can take at once."""

import copy
import gc
import math
import os
from collections.abc import Callable, Sequence

import psutil
import torch
from torch import Tensor

from stylegan.data.dataset import Dataset
from stylegan.devices import _MOST_ELEMENTS, free_memory, is_out_of_memory
from stylegan.networks.discriminator import MinibatchStdLayer, fitting_group
from torch_utils import distributed, training_stats
from training.config._config import Config
from training.trainer import Trainer

SPARE = 0.15
"""The share of memory that is left for sampling, for other programs, and for what a trial does not show."""

_ALWAYS_FITS = 4096  # A CPU or MPS needs no trial if the number of images times their side is at most this.
_COPIES_OF_THE_WEIGHTS = 4  # A trial lacks Adam's two moments, and two flattened copies of the gradients.


def fit_micro_batch(config: Config, dataset: Dataset, device: torch.device) -> int:
    """The most images that every rank can take at once. It is found with networks that are then thrown away."""
    if device.type != "cuda" and config.schedule.batch_gpu * max(dataset.image_shape[1:]) <= _ALWAYS_FITS:
        return config.schedule.batch_gpu
    # Terms that were given as objects may have state, which the trial must not touch.
    own = _fit(config.with_values(resume=None, loss_terms=copy.deepcopy(config.loss.loss_terms)), dataset, device)
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    return -distributed.largest(-own, "the ranks' trials of their memory")


def largest_that_fits(sizes: Sequence[int], room: float, need: Callable[[int], float]) -> int:
    """The largest of the ascending `sizes` that has been seen to fit in `room`, or else the first.

    A pass needs some memory for any batch, and some for each image. So scaling up what a smaller batch has needed
    rarely gives too little. Each trial is as large as that bound allows, and then gives a tighter one.
    """
    best, candidates = sizes[0], list(sizes[1:])
    per_image = need(best) / best if candidates else math.inf
    while allowed := [size for size in candidates if size > best and size * per_image <= room]:
        size = allowed[-1]
        if (needed := need(size)) <= room:
            best, per_image = size, needed / size
        else:  # cuDNN's workspace follows no rule.
            candidates = allowed[:-1]
    return best


def _fit(config: Config, dataset: Dataset, device: torch.device) -> int:
    trainer = Trainer(config, dataset, device)
    sizes = _whole_groups(trainer)
    weights = sum(parameter.nbytes for player in trainer.players.values() for parameter in player.network.parameters())
    if device.type == "cuda":
        torch.cuda.empty_cache()
        taken = torch.cuda.memory_reserved(device)
        room = (1 - SPARE) * (taken + free_memory(device)) - taken - _COPIES_OF_THE_WEIGHTS * weights

        def share_of_the_limits(size: int) -> float:
            peak, elements = _trial(trainer, size)
            return max((peak - taken) / max(room, 1), elements / _MOST_ELEMENTS)

        return largest_that_fits(sizes, 1, share_of_the_limits)

    # Running out of main memory kills a process instead of raising, so the trial has a single image.
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", config.hardware.gpus))
    room = (1 - SPARE) * psutil.virtual_memory().available / neighbours - _COPIES_OF_THE_WEIGHTS * weights
    per_image = _estimate_for_one_image(trainer)
    allowed = [size for size in sizes if size <= config.schedule.batch_gpu]
    return largest_that_fits(allowed, room, lambda size: size * per_image)


def _whole_groups(trainer: Trainer) -> list[int]:
    """The sizes that divide a rank's share of the batch, and keep the size of D's minibatch-std groups."""
    share, stated = trainer.config.batch_per_rank, trainer.config.schedule.batch_gpu
    layer = next((module for module in trainer.D.modules() if isinstance(module, MinibatchStdLayer)), None)
    sizes = [size for size in range(1, share + 1) if share % size == 0]
    if layer is None:  # A discriminator of the user's own. Most have groups of 4.
        return [size for size in sizes if size <= stated and size % math.gcd(4, stated) == 0]
    return [size for size in sizes if fitting_group(layer.group_size, size) == fitting_group(layer.group_size, stated)]


def _run_phases(trainer: Trainer, size: int, after_each: Callable[[], None] = lambda: None) -> None:
    z, c = trainer.draw_inputs(size)
    inputs = torch.zeros(size, *trainer.dataset.image_shape, device=trainer.device), c, z, c
    trainer.micro_batch = size
    for phase in trainer.phases:
        with phase.taking_gradients(), training_stats.withheld():
            trainer._run_micro_batches(phase, inputs)
        after_each()


def _trial(trainer: Trainer, size: int) -> tuple[float, int]:
    """The peak of memory, and the most elements in a feature map.

    CUDA graphs lose little in gaps between tensors. Ordinary steps lose more, so for them the gaps count.
    """
    elements = [0]

    def note(tensor: Tensor) -> Tensor:
        elements.append(tensor.numel())
        return tensor.detach()

    try:
        for _ in range(2):  # The first time, cuDNN tries its algorithms in whatever memory there is.
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(trainer.device)
            with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
                _run_phases(trainer, size)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return math.inf, 0
    peak = torch.cuda.max_memory_allocated if trainer.graphs else torch.cuda.max_memory_reserved
    return peak(trainer.device), max(elements)


def _estimate_for_one_image(trainer: Trainer) -> int:
    """The feature maps that a phase keeps for its backward passes, and as much again for what lives only briefly."""
    kept: dict[int, int] = {}
    totals = []

    def note(tensor: Tensor) -> Tensor:
        if (tensor.ndim == 4 and len(tensor) == 1) or not tensor.is_floating_point():
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    def end_phase() -> None:
        totals.append(sum(kept.values()))
        kept.clear()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        _run_phases(trainer, 1, end_phase)
    return 2 * max(totals)
