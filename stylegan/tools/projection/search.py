"""Gradient descent in W (Karras et al. 2020, appendix D)."""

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

_MOST_AT_ONCE = 16


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Lengths are shares of the whole search."""

    num_steps: int = 1000
    w_avg_samples: int = 10_000  # Their mean is the start.
    initial_learning_rate: float = 0.1
    lr_rampup_length: float = 0.05
    lr_rampdown_length: float = 0.25
    initial_noise_factor: float = 0.05  # Of the spread of W. Shaking w helps it out of shallow minima.
    noise_ramp_length: float = 0.75
    regularize_noise_weight: float = 1e5

    def rate(self, step: int) -> float:
        t = step / self.num_steps
        rise, fall = _ramp(t, self.lr_rampup_length), _ramp(1 - t, self.lr_rampdown_length)
        return self.initial_learning_rate * rise * math.sin(fall * math.pi / 2) ** 2

    def shake(self, step: int) -> float:
        return self.initial_noise_factor * (1 - _ramp(step / self.num_steps, self.noise_ramp_length)) ** 2


def _ramp(t: float, length: float) -> float:
    return min(t / length, 1) if length else 1


class Projection(NamedTuple):
    """The w after each step, [steps, num_ws, w_dim] on the CPU."""

    path: Tensor

    @property
    def ws(self) -> Tensor:
        """The result, as `synthesize` takes it."""
        return self.path[-1:]


def project(
    G: Generator,
    target: np.ndarray,
    schedule: Schedule = Schedule(),
    *,
    space: str = "w",
    loss: str = "lpips",
    class_idx: Label | None = None,
    fit_noise: bool = False,
    seed: int = 303,
    progress: Callable[[float], object] = lambda distance: None,
) -> Projection:
    """Search for the point of W that draws an image. `G` is not changed.

    Args:
        G: The generator.
        target: The image to match, as `read_target` gives it.
        schedule: The number of steps, the learning rate and its ramps.
        space: In `w`, all layers share one w. In `w+` each has its own, which fits better and edits worse.
        loss: The network that compares images: `lpips`, or `resnet18`, which is a much smaller download.
        class_idx: A conditional generator starts from the mean of this class, or else from that of all classes.
        fit_noise: As in the paper, let StyleGAN2's noise take up the detail that no w can draw. That noise is then
            thrown away, so the w draws the target less well.
        seed: Seeds the search.
        progress: Is told the distance after each step.
    """
    options: dict[str, Any] = {"space": space, "loss": loss, "class_idx": class_idx, "seed": seed}
    return next(project_many(G, [target], schedule, fit_noise=fit_noise, progress=progress, **options))


def project_many(
    G: Generator,
    targets: Iterable[np.ndarray],
    schedule: Schedule = Schedule(),
    *,
    batch: int | None = None,
    space: str = "w",
    loss: str = "lpips",
    class_idx: Label | None = None,
    fit_noise: bool = False,
    seed: int = 303,
    progress: Callable[[float], object] = lambda distance: None,
) -> Iterator[Projection]:
    """Yield what `project` finds for each of many images. They are searched for in batches, which is faster.

    Args:
        G: The generator.
        targets: The images to match, as `read_target` gives them. They are read a batch at a time.
        schedule: The number of steps, the learning rate and its ramps.
        batch: How many images to search for at once. By default that follows their size and the device.
        space: `w` or `w+`, as for `project`.
        loss: `lpips` or `resnet18`, as for `project`.
        class_idx: A conditional generator starts from the mean of this class, or else from that of all classes.
        fit_noise: As for `project`. A network has one set of noise, so this takes one image at a time.
        seed: Seeds each search.
        progress: Is told the batch's mean distance after each step.
    """
    size, remaining = _batch_size(G, batch, fit_noise), iter(targets)
    while part := list(itertools.islice(remaining, size)):
        shape = len(part), schedule.num_steps, G.num_ws if space == "w+" else 1, G.w_dim
        _limits.check_memory(4 * math.prod(shape), f"The w of {schedule.num_steps:,} steps", "Lower --num-steps.")
        steps = _search(copy.deepcopy(G), part, schedule, space, loss, class_idx, fit_noise, seed)
        paths = torch.empty([max(length, 0) for length in shape])
        for step, (ws, distance) in enumerate(steps):
            paths[:, step] = ws
            progress(distance)
        yield from (Projection(path.expand(-1, G.num_ws, -1)) for path in paths)


def _batch_size(G: Generator, batch: int | None, fit_noise: bool) -> int:
    """The backward pass keeps every feature map, of the generator and of the loss, so fewer fit than in sampling."""
    if batch:
        _check_batch(G, batch)
    return 1 if fit_noise else batch or min(max(batch_size(G) // 2, 1), _MOST_AT_ONCE)


@torch.enable_grad()
def _search(
    G: Generator,
    targets: Sequence[np.ndarray],
    schedule: Schedule,
    space: str,
    loss: str,
    class_idx: Label | None,
    fit_noise: bool = False,
    seed: int = 303,
) -> Iterator[tuple[Tensor, float]]:
    """After each step, the w of all targets and their mean distance. `G` must be a copy that may be changed.

    Every target is shaken alike and has its own gradient, so its result does not depend on the others.
    """
    if space not in SPACES or schedule.num_steps < 1:
        raise UserError(f"Projection takes at least one step, in one of the spaces {', '.join(SPACES)}.")
    distance, G = Distance(G, targets, loss), G.requires_grad_(False).eval()
    random = torch.Generator().manual_seed(seed)

    def normal(like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=random).to(like)

    samples = sample_w(G, schedule.w_avg_samples, class_idx)
    spread = samples.var(0, correction=0).sum().sqrt()
    w = samples.mean(0).repeat(len(targets), G.num_ws if space == "w+" else 1, 1).requires_grad_()
    maps = [buffer for name, buffer in G.synthesis.named_buffers() if fit_noise and name.endswith("noise_const")]
    optimizer = torch.optim.Adam([w, *(noise.copy_(normal(noise)).requires_grad_() for noise in maps)])
    for step in range(schedule.num_steps):
        shaken = w + normal(w[:1]) * (spread * schedule.shake(step))
        error = distance(G.synthesis(shaken.expand(-1, G.num_ws, -1), noise_mode="const"))
        optimizer.zero_grad()
        (error + schedule.regularize_noise_weight * sum(map(_structure, maps))).backward()
        optimizer.param_groups[0]["lr"] = schedule.rate(step)
        optimizer.step()
        with torch.no_grad():
            for noise in maps:
                noise.sub_(noise.mean()).div_(noise.square().mean().sqrt())
        yield w.detach().to("cpu", copy=True), finite(error) / len(targets)


def finite(error: Tensor) -> float:
    if not math.isfinite(value := error.item()):
        raise UserError("The picture is no longer finite. Try --precision=fp32, or check that the network can sample.")
    return value


def _structure(noise: Tensor) -> Tensor:
    """The squared correlations between neighbours, at every scale. White noise has none, and a smuggled picture has."""
    products = ((level * level.roll(1, axis)).mean() for level in _pyramid(noise) for axis in (-1, -2))
    return torch.stack(list(products)).square().sum()


def _pyramid(noise: Tensor) -> Iterator[Tensor]:
    yield noise
    while max(noise.shape[-2:]) > 8 and min(noise.shape[-2:]) > 1:
        yield (noise := F.avg_pool2d(noise.reshape(1, -1, *noise.shape[-2:]), 2))
