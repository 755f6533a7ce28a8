"""Projection by gradient descent in W (Karras et al. 2020, appendix D)."""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dnnlib.errors import UserError
from stylegan import _limits
from stylegan._protocol import Generator
from stylegan.choices import SPACES
from stylegan.tools._labels import Label
from stylegan.tools.projection.target import Distance
from stylegan.tools.sampling import _check_batch, batch_size, sample_w

_MAX_BATCH = 16


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The hyperparameters of a projection. The lengths of the ramps are fractions of `num_steps`.

    Attributes:
        num_steps: The number of optimisation steps.
        w_avg_samples: The search starts at the mean of this many samples of W.
        initial_learning_rate: The learning rate between the two ramps.
        lr_rampup_length: The learning rate rises linearly over this part at the start.
        lr_rampdown_length: It falls along a cosine over this part at the end.
        initial_noise_factor: The noise that is added to w to escape shallow minima, relative to the spread of W.
        noise_ramp_length: That noise fades out over this part at the start.
        regularize_noise_weight: With `fit_noise`, the weight of the penalty on structure in the noise inputs.
    """

    num_steps: int = 1000
    w_avg_samples: int = 10_000
    initial_learning_rate: float = 0.1
    lr_rampup_length: float = 0.05
    lr_rampdown_length: float = 0.25
    initial_noise_factor: float = 0.05
    noise_ramp_length: float = 0.75
    regularize_noise_weight: float = 1e5

    def rate(self, step: int) -> float:
        """Return the learning rate at this step."""
        t = step / self.num_steps
        rise, fall = _ramp(t, self.lr_rampup_length), _ramp(1 - t, self.lr_rampdown_length)
        return self.initial_learning_rate * rise * math.sin(fall * math.pi / 2) ** 2

    def shake(self, step: int) -> float:
        """Return the standard deviation of the noise that is added to w at this step, relative to the spread of W."""
        return self.initial_noise_factor * (1 - _ramp(step / self.num_steps, self.noise_ramp_length)) ** 2


def _ramp(t: float, length: float) -> float:
    return min(t / length, 1) if length else 1


class Projection(NamedTuple):
    """The result of `project`.

    Attributes:
        path: The w after each step, `[steps, num_ws, w_dim]`, on the CPU.
    """

    path: Tensor

    @property
    def ws(self) -> Tensor:
        """The final w, `[1, num_ws, w_dim]`, as `synthesize` and `tune` take it."""
        return self.path[-1:]


@dataclass(frozen=True, kw_only=True)
class _Options:
    """The keyword arguments of `project`, which documents them."""

    space: str = "w"
    loss: str = "lpips"
    class_idx: Label | None = None
    fit_noise: bool = False
    seed: int = 303
    progress: Callable[[float], object] = lambda distance: None


def project(G: Generator, target: np.ndarray, schedule: Schedule = Schedule(), **options: Any) -> Projection:
    """Search for the point of W that best reproduces an image. `G` is not changed.

    Args:
        G: The generator.
        target: The image to match, as `read_target` returns it.
        schedule: The number of steps and the learning rate, as a `stylegan.tools.projection.Schedule`. The default
            takes 1,000 steps.
        **options: The keyword arguments below.

    Keyword Args:
        space (str): In `w`, the default, all layers share one w. In `w+` each layer has its own, which matches the
            image better but is harder to edit.
        loss (str): The network that compares images: `lpips`, the default, or `resnet18`, a much smaller download.
        class_idx (int | str | None): A conditional generator starts from the mean w of this class. By default it
            starts from the mean of all classes.
        fit_noise (bool): Optimise StyleGAN2's noise inputs too, as the paper does. That noise is then discarded, so
            the w alone matches the target less well. It is off by default.
        seed (int): The seed of the search's random numbers, 303 by default.
        progress (Callable[[float], object]): Called with the distance to the target after each step.

    Returns:
        A `Projection`. Its `ws`, `[1, num_ws, w_dim]`, is the result, which `synthesize` and `tune` take. Its `path`,
        `[steps, num_ws, w_dim]`, has the w after each step.
    """
    return next(project_many(G, [target], schedule, **options))


def project_many(
    G: Generator,
    targets: Iterable[np.ndarray],
    schedule: Schedule = Schedule(),
    *,
    batch: int | None = None,
    **options: Any,
) -> Iterator[Projection]:
    """Project many images. They are optimised in batches, which is faster than calling `project` for each.

    Args:
        G: The generator.
        targets: The images to match, as `read_target` returns them. They are read a batch at a time.
        schedule: The number of steps and the learning rate, as for `project`.
        batch: How many images to project at once. The default depends on their size and on the device. With
            `fit_noise` it is always 1, because a network has only one set of noise inputs.
        **options: The keyword arguments of `project`. `progress` is called with the mean distance of the batch.

    Yields:
        For each target in turn, the `Projection` that `project` would return.
    """
    settings = _Options(**options)
    size, remaining = _batch_size(G, batch, settings.fit_noise), iter(targets)
    while part := list(itertools.islice(remaining, size)):
        shape = len(part), max(schedule.num_steps, 0), G.num_ws if settings.space == "w+" else 1, G.w_dim
        _limits.check_memory(4 * math.prod(shape), f"The w of {schedule.num_steps:,} steps", "Lower --num-steps.")
        paths = torch.empty(shape)
        for step, (ws, distance) in enumerate(_search(copy.deepcopy(G), part, schedule, settings)):
            paths[:, step] = ws
            settings.progress(distance)
        yield from (Projection(path.expand(-1, G.num_ws, -1)) for path in paths)


def _batch_size(G: Generator, batch: int | None, fit_noise: bool) -> int:
    """Choose the batch size. It is smaller than for sampling, because the backward pass keeps every feature map."""
    if batch:
        _check_batch(G, batch)
    return 1 if fit_noise else batch or min(max(batch_size(G) // 2, 1), _MAX_BATCH)


@torch.enable_grad()
def _search(
    G: Generator, targets: Sequence[np.ndarray], schedule: Schedule, options: _Options
) -> Iterator[tuple[Tensor, float]]:
    """Yield the w of all targets and their mean distance after each step. `G` is modified, so pass a copy.

    Every target gets the same perturbations and has its own gradient, so its result does not depend on the others.
    """
    if options.space not in SPACES or schedule.num_steps < 1:
        raise UserError(f"Projection takes at least one step, in one of the spaces {', '.join(SPACES)}.")
    distance, G = Distance(G, targets, options.loss), G.requires_grad_(False).eval()
    random = torch.Generator().manual_seed(options.seed)

    def normal(like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=random).to(like)

    samples = sample_w(G, schedule.w_avg_samples, options.class_idx)
    spread = samples.var(0, correction=0).sum().sqrt()
    w = samples.mean(0).repeat(len(targets), G.num_ws if options.space == "w+" else 1, 1).requires_grad_()
    noise_maps = [
        buffer for name, buffer in G.synthesis.named_buffers() if options.fit_noise and name.endswith("noise_const")
    ]
    optimizer = torch.optim.Adam([w, *(noise.copy_(normal(noise)).requires_grad_() for noise in noise_maps)])
    for step in range(schedule.num_steps):
        perturbed = w + normal(w[:1]) * (spread * schedule.shake(step))
        error = distance(G.synthesis(perturbed.expand(-1, G.num_ws, -1), noise_mode="const"))
        optimizer.zero_grad()
        (error + schedule.regularize_noise_weight * sum(map(_autocorrelation, noise_maps))).backward()
        optimizer.param_groups[0]["lr"] = schedule.rate(step)
        optimizer.step()
        with torch.no_grad():
            for noise in noise_maps:
                noise.sub_(noise.mean()).div_(noise.square().mean().sqrt())
        yield w.detach().to("cpu", copy=True), finite(error) / len(targets)


def finite(error: Tensor) -> float:
    """Return the loss as a number. Raise `UserError` if it is non-finite."""
    if not math.isfinite(value := error.item()):
        raise UserError(
            "The projection's loss is non-finite. Try --precision=fp32, or check that the network generates images."
        )
    return value


def _autocorrelation(noise: Tensor) -> Tensor:
    """Sum the squared correlations of neighbouring pixels at every scale, which keeps image content out of noise."""
    products = ((level * level.roll(1, axis)).mean() for level in _pyramid(noise) for axis in (-1, -2))
    return torch.stack(list(products)).square().sum()


def _pyramid(noise: Tensor) -> Iterator[Tensor]:
    yield noise
    while max(noise.shape[-2:]) > 8 and min(noise.shape[-2:]) > 1:
        yield (noise := F.avg_pool2d(noise.reshape(1, -1, *noise.shape[-2:]), 2))
