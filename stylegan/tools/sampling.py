"""Generating images from seeds, or from points of W."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from dnnlib.errors import UserError
from stylegan import _limits
from stylegan._deep_images import to_units, value_range
from stylegan._footprint import feature_map_bytes, images_at_once
from stylegan._protocol import Generator
from stylegan._shapes import image_shape, image_size
from stylegan.choices import NOISE_MODES
from stylegan.cross_check import cross_check
from stylegan.images import to_pixels
from stylegan.networks.stylegan3 import SynthesisInput, SynthesisNetwork
from stylegan.tools._labels import Label, assorted_labels
from stylegan.tools._labels import label as label
from stylegan.tools._noise import SeededNoise, has_noise


def latents(seeds: Iterable[int], z_dim: int) -> Tensor:
    """Return z [N, z_dim] for these seeds, exactly as the reference computes it."""
    seeds = _limits.listed(seeds)
    _limits.check_memory(16 * len(seeds) * z_dim, f"The z of {len(seeds):,} seeds", "Give fewer at a time.")
    draws = [np.random.RandomState(seed).standard_normal(z_dim) for seed in seeds]
    return torch.tensor(np.array(draws), dtype=torch.float32)


@torch.no_grad()
def map_seeds(
    G: Generator,
    seeds: Iterable[int],
    truncation_psi: float = 1,
    class_idx: Label | None = None,
    truncation_cutoff: int | None = None,
) -> Tensor:
    """Map seeds to points of W, the intermediate latent space, with the generator's mapping network.

    Args:
        G: The generator.
        seeds: Integers from 0 to 2**32 - 1. A seed gives the same image as in NVIDIA's code.
        truncation_psi: Values below 1 move images towards the average image, which trades variety for quality.
        class_idx: For a conditional generator: a class index or name, attributes such as `"sex=f,age=40"`, or the
            whole label vector.
        truncation_cutoff: Truncate only this many of the first styles, instead of all.

    Returns:
        A tensor `[N, num_ws, w_dim]` on the generator's device, which `synthesize` turns into images.
    """
    seeds = _limits.listed(seeds)
    per_seed = 4 * getattr(G, "num_ws", 0) * getattr(G, "w_dim", 0)  # Not every fork has them.
    _limits.check_memory(len(seeds) * per_seed, f"The w of {len(seeds):,} seeds", "Give fewer at a time.")
    device, z = next(G.parameters()).device, latents(seeds, G.z_dim)
    c = label(G, class_idx).expand(len(z), -1)
    cutoff = {} if truncation_cutoff is None else {"truncation_cutoff": truncation_cutoff}  # Not every fork takes one.
    return G.mapping(z.to(device), c.to(device), truncation_psi=truncation_psi, **cutoff)


@torch.no_grad()
def sample_w(G: Generator, count: int = 10_000, class_idx: Label | None = None) -> Tensor:
    """Return a fixed sample of points of W, [count, w_dim]. It covers all classes, unless one is given."""
    _limits.check_memory(count * max(12 * G.z_dim, 8 * G.w_dim), f"{count:,} samples of W", "Take fewer.")
    device = next(G.parameters()).device
    z = torch.from_numpy(np.random.RandomState(123).standard_normal((count, G.z_dim))).float()
    covers_all_classes = class_idx is None and G.c_dim > 0
    c = assorted_labels(G, count) if covers_all_classes else label(G, class_idx).expand(count, -1)
    batches = zip(z.split(1000), c.split(1000), strict=True)
    return torch.cat([G.mapping(z.to(device), c.to(device))[:, 0].clone() for z, c in batches])


def make_transform(translate: Sequence[float], angle: float) -> np.ndarray:
    """Return the 3x3 matrix that rotates anticlockwise by `angle` degrees, then translates by (x, y) image widths."""
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    return np.array([[cos, sin, translate[0]], [-sin, cos, translate[1]], [0, 0, 1]])


def can_move(G: Generator) -> bool:
    """Return whether the generator can translate and rotate its images, as StyleGAN3 can."""
    return hasattr(G.synthesis, "input")


def batch_size(G: Generator, device: torch.device | None = None) -> int:
    """Choose a batch size that is large enough to be fast, and whose feature maps fit in a GPU's free memory."""
    device = device or next(G.parameters()).device
    if device.type == "cuda" and isinstance(G, torch.nn.Module) and (count := images_at_once(G, device)):
        return count
    pixels = math.prod(image_size(G)) * (4 if can_move(G) else 1)  # StyleGAN3 has many more large maps.
    return min(max((256 if device.type == "cpu" else 1024) ** 2 // pixels, 1), 32)


def _check_batch(G: Generator, count: int) -> None:
    """Refuse a batch that cannot fit in main memory. A GPU raises an error itself, but here the process would die."""
    _limits.check(count, _limits.BATCH, "The number of images to make at once", "Lower --batch, or leave it out.")
    if next(G.parameters()).device.type == "cpu":
        largest = max([*feature_map_bytes(G), 4 * math.prod(image_shape(G))])
        _limits.check_memory(2 * count * largest, f"A batch of {count:,} images", "Lower --batch, or leave it out.")


def generate(
    G: Generator,
    seeds: Iterable[int],
    *,
    truncation_psi: float = 1,
    class_idx: Label | None = None,
    noise_mode: str = "const",
    translate: Sequence[float] = (0, 0),
    rotate: float = 0,
    batch: int | None = None,
    offset: Tensor | None = None,
    data_units: bool = False,
    noise_seed: int | None = None,
) -> Iterator[np.ndarray]:
    """Generate one image for each seed. `G` is not changed, so threads can share it.

    Args:
        G: The generator.
        seeds: Integers from 0 to 2**32 - 1. They are read a batch at a time, so the iterable may be endless. A seed
            gives the same image as in NVIDIA's code.
        truncation_psi: Values below 1 move images towards the average image, which trades variety for quality.
        class_idx: For a conditional generator: a class index or name, attributes such as `"sex=f,age=40"`, or the
            whole label vector.
        noise_mode: StyleGAN2's noise inputs: `const` for the stored noise, `random` for new noise, or `none`.
        translate: How far to move the image right and down, in image widths. This needs StyleGAN3.
        rotate: How far to rotate it anticlockwise, in degrees. This needs StyleGAN3.
        batch: How many images to make at once. The default depends on their size and on the device.
        offset: A tensor `[num_ws, w_dim]` to add to every point of W. `edit_offset` makes one.
        data_units: Yield float32 in the units of the training data, such as 0 to 4095, in place of uint8.
        noise_seed: A seed for StyleGAN2's noise. With `noise_mode="const"`, all images share that noise. With
            `"random"`, each image has its own, which is the same on every run.

    Returns:
        An iterator over HWC uint8 images. They are generated a batch at a time, as they are read.
    """
    label(G, class_idx)  # Report a wrong class now, rather than when the first image is read.
    remaining, size = iter(seeds), min(batch or batch_size(G), _limits.BATCH + 1)
    batches = iter(lambda: list(itertools.islice(remaining, size)), [])
    if batch and (first := next(batches, None)):  # The first batch is the largest.
        _check_batch(G, len(first))
        batches = itertools.chain([first], batches)
    render = _Renderer(G, offset, noise_mode, translate, rotate, data_units, noise_seed)
    return (image for part in batches for image in render(part, map_seeds(G, part, truncation_psi, class_idx)))


def synthesize(
    G: Generator,
    ws: Tensor | np.ndarray,
    *,
    noise_mode: str = "const",
    translate: Sequence[float] = (0, 0),
    rotate: float = 0,
    batch: int | None = None,
    offset: Tensor | None = None,
    data_units: bool = False,
    noise_seed: int | None = None,
) -> Iterator[np.ndarray]:
    """Generate one image for each point of W. `G` is not changed, so threads can share it.

    Args:
        G: The generator.
        ws: Points of W, `[N, num_ws, w_dim]`, such as those from `map_seeds` or `project`.
        noise_mode: StyleGAN2's noise inputs: `const` for the stored noise, `random` for new noise, or `none`.
        translate: How far to move the image right and down, in image widths. This needs StyleGAN3.
        rotate: How far to rotate it anticlockwise, in degrees. This needs StyleGAN3.
        batch: How many images to make at once. The default depends on their size and on the device.
        offset: A tensor `[num_ws, w_dim]` to add to every point of W. `edit_offset` makes one.
        data_units: Yield float32 in the units of the training data, such as 0 to 4095, in place of uint8.
        noise_seed: A seed for StyleGAN2's noise. With `noise_mode="const"`, all images share that noise. With
            `"random"`, each image has its own, which is the same on every run.

    Returns:
        An iterator over HWC uint8 images. They are generated a batch at a time, as they are read.
    """
    if tuple(ws.shape[1:]) != (G.num_ws, G.w_dim):
        raise UserError(
            f"This network takes w of shape [N, {G.num_ws}, {G.w_dim}], not {list(ws.shape)}. "
            "Use the network that the w was made for."
        )
    if batch:
        _check_batch(G, batch := min(batch, len(ws)))
    device, size = next(G.parameters()).device, batch or batch_size(G)
    parts = zip(itertools.count(0, size), torch.as_tensor(ws).float().split(size), strict=False)
    render = _Renderer(G, offset, noise_mode, translate, rotate, data_units, noise_seed)
    return (image for start, part in parts for image in render(range(start, start + len(part)), part.to(device)))


class _Renderer:
    """Turns batches of w into images. The options are those of `generate`, and are checked before any work is done."""

    def __init__(
        self,
        G: Generator,
        offset: Tensor | None,
        noise_mode: str,
        translate: Sequence[float],
        rotate: float,
        data_units: bool,
        noise_seed: int | None,
    ) -> None:
        self._G, self._offset, self._noise_mode, self._data_units = G, offset, noise_mode, data_units
        self._synthesis, self._noise = _transformed_synthesis(G, translate, rotate), None
        if noise_mode not in NOISE_MODES and has_noise(G):
            raise UserError(f"There is no noise mode {noise_mode!r}. Choose from {', '.join(NOISE_MODES)}.")
        if noise_seed is not None and noise_mode != "none" and has_noise(G):
            self._noise = SeededNoise(G, noise_seed, is_shared=noise_mode == "const")

    @torch.no_grad()
    def __call__(self, numbers: Sequence[int], ws: Tensor) -> np.ndarray:
        """Return NHWC images. `numbers` are their seeds or indices, on which seeded random noise depends."""
        cross_check(self._G, len(ws))
        if self._offset is not None:
            ws = ws + self._offset.to(ws)
        if self._noise:
            images = self._noise.synthesize(ws, numbers)
        else:
            images = self._synthesis(ws, noise_mode=self._noise_mode)
        return to_units(images, value_range(self._G)) if self._data_units else to_pixels(images)


def _transformed_synthesis(G: Generator, translate: Sequence[float], rotate: float) -> Callable[..., Tensor]:
    """Return `G.synthesis` with this translation and rotation. `G` is not changed, as other threads may use it."""
    if not can_move(G):
        if rotate or any(translate):
            raise UserError("Only StyleGAN3 can translate and rotate its images, and this is a StyleGAN2.")
        return G.synthesis
    shift = [share * image_size(G)[0] / G.img_resolution for share in translate]
    stored = G.synthesis.input.transform
    transform = stored.new_tensor(np.linalg.inv(make_transform(shift, rotate)))
    if (type(G.synthesis), type(G.synthesis.input)) == (SynthesisNetwork, SynthesisInput):
        return functools.partial(G.synthesis, transform=transform)
    if torch.equal(transform, stored):
        return G.synthesis
    synthesis = copy.deepcopy(G.synthesis)  # A fork's class takes no `transform` argument, so set the buffer of a copy.
    synthesis.input.transform = transform
    return synthesis
