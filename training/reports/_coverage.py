"""Comparisons of samples with real images. They use thumbnails, so they cost little and download nothing."""

import collections
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan.data.dataset import Dataset

_SIDE, _NEIGHBOURS = 8, 3
_PICTURES, _PER_CLASS, _FEWEST, _MOST_CLASSES = 128, 64, 24, 16
_CLEARLY_NEARER = 0.9

# The augmentations that are plain to see when they leak. Each gives several versions of every image.
_LEAKS: dict[str, Callable[[Tensor], list[Tensor]]] = {
    "rotated": lambda x: [x.rot90(turns, (2, 3)) for turns in (1, 2, 3)],
    "recoloured": lambda x: [-x, *(x.roll(shift, 1) for shift in (1, 2) if x.shape[1] == 3)],
}


class Group(NamedTuple):
    """Some real images of one class, or of a set that has no classes."""

    name: str | None
    thumbnails: Tensor
    labels: Tensor


def thumbnails(images: Tensor) -> Tensor:
    """Small squares, from NCHW images in [-1, 1]."""
    return F.adaptive_avg_pool2d(images.cpu().float().clamp(-1, 1), _SIDE)


def groups_of(dataset: Dataset) -> list[Group]:
    """A group for each of the largest classes. No image is used twice, and classes with too few are left out."""
    candidates = np.random.default_rng(0).choice(len(dataset), min(len(dataset), 4096), replace=False).tolist()
    members = collections.defaultdict(list)
    for index in {dataset.get_details(index).raw_idx: index for index in candidates}.values():
        members[int(dataset.get_label(index).argmax()) if dataset.has_onehot_labels else None].append(index)
    groups = []
    for number, indices in sorted(members.items(), key=lambda item: -len(item[1]))[:_MOST_CLASSES]:
        if len(indices) >= _FEWEST:
            items = (dataset[index] for index in indices[: _PICTURES if number is None else _PER_CLASS])
            small, labels = zip(*((thumbnails(torch.from_numpy(x) / 127.5 - 1), c) for x, c in items), strict=True)
            name = None if number is None else dataset.class_names[number] if dataset.class_names else str(number)
            groups.append(Group(name, torch.stack(small), torch.from_numpy(np.stack(labels))))
    return groups


def _distances(a: Tensor, b: Tensor) -> Tensor:
    return torch.cdist(a.flatten(1), b.flatten(1))


def coverage(real: Tensor, generated: Tensor) -> float:
    """The share of real images that are among the three nearest to some sample.

    With as many samples as real images, real images themselves score about 0.7, and a generator that draws only
    `m` images at most `3 * m / len(real)`.
    """
    return len(_distances(generated, real).topk(_NEIGHBOURS, largest=False).indices.unique()) / len(real)


def leaks(real: Tensor, generated: Tensor) -> dict[str, float]:
    """By transform, the share of samples that are more like a transformed real image than like any real one.

    The same share among the real images is subtracted, so data that looks right any way up shows no leak.
    """
    itself = torch.diag(torch.full((len(real),), torch.inf))

    def share(images: Tensor, versions: list[Tensor], excluded: Tensor | float) -> float:
        plain, *changed = ((_distances(images, version) + excluded).amin(1) for version in (real, *versions))
        return (torch.stack(changed).amin(0) < _CLEARLY_NEARER * plain).float().mean().item()

    return {name: share(generated, leak(real), 0) - share(real, leak(real), itself) for name, leak in _LEAKS.items()}
