"""The memorisation metric: whether a generator copies its training images, as it eventually does if they are few."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dnnlib.notices import notify_once
from metrics import _copy_report, sharding
from metrics._copy_figure import draw_figure, previews
from metrics._copy_report import CheckedImage, CopyResults
from metrics._copy_search import SIDE, Descriptors, Search, over_grey
from metrics.features import generated_pixels, real_pixels
from metrics.options import MetricOptions
from stylegan.perception import detectors
from stylegan.perception.weights import Unavailable

_BATCH = 50
_BATCHES_PER_PASS = 40  # This many batches are compared in one pass over the training set, which bounds the memory.
_BASELINE_COUNT = 500


class _Batch(NamedTuple):
    """A batch of images to check."""

    names: list[str]
    descriptors: Descriptors
    previews: Tensor
    is_baseline: bool


def share_of_copies(opts: MetricOptions, count: int) -> float:
    """Return the fraction of the samples that are copies of training images."""
    return check_for_copies(opts, count)[""]


def check_for_copies(opts: MetricOptions, count: int) -> dict[str, float]:
    """Return the fraction of copies among the samples and, under `_baseline`, among real images.

    Those real images are the held-out set if there is one. Otherwise they are training images, each compared with the
    rest. If `opts.picture` is set, a figure of the closest samples is saved there, with a list of all copies beside it.
    """
    with contextlib.ExitStack() as stack:
        training = stack.enter_context(opts.dataset(use_labels=False, xflip=False))
        held_out = stack.enter_context(opts.opened(opts.held_out_kwargs)) if opts.held_out_kwargs else training
        check = _Check(opts, training, is_baseline_held_out=held_out is not training)
        if opts.generated_kwargs:  # Someone who is about to publish a folder wants to know of every copy in it.
            generated = stack.enter_context(opts.opened(opts.generated_kwargs))
            samples = check.stored(generated, opts.num_samples or len(generated), is_baseline=False)
        else:
            samples = check.generated(count)
        batches = itertools.chain(samples, check.stored(held_out, _BASELINE_COUNT, is_baseline=True))
        while some := list(itertools.islice(batches, _BATCHES_PER_PASS)):
            check.compare(some)
        sharding.on_first(opts, check.save)

    features = f"features of {check.detector.identity}" if check.detector else "no features (the detector is missing)"
    opts.facts |= {
        "detector": f"pixels at {SIDE} px and {features}",
        "num_real": len(training),
        "num_gen": check.samples.count,
        "num_baseline": check.baseline.count,
        "held_out": opts.held_out_kwargs.get("path"),
        **check.samples.facts(),
        "note": "This check proves no privacy.",
    }
    return {"": check.samples.share, "_baseline": check.baseline.share}


class _Check:
    """The state of one run of the metric. Every rank has one, and they divide the batches between them."""

    def __init__(self, opts: MetricOptions, training: Any, is_baseline_held_out: bool) -> None:
        self._opts, self._training, self._is_baseline_held_out = opts, training, is_baseline_held_out
        self.detector = _detector(opts)
        self.samples, self.baseline = (CopyResults(functools.partial(_name_of, training)) for _ in range(2))

    def generated(self, count: int) -> Iterator[_Batch]:
        def batch(items: range) -> _Batch:
            pixels = generated_pixels(self._opts, len(items)).cpu()
            return self._batch([f"sample {index}" for index in items], pixels, is_baseline=False)

        return sharding.batches(self._opts, batch, count, _BATCH, "Generated images", (0, 0.3))

    def stored(self, dataset: Any, most: int, is_baseline: bool) -> Iterator[_Batch]:
        """Yield batches of all of a dataset's images, or of a random sample of `most`."""
        random = np.random.default_rng(self._opts.seed)
        chosen: list[int] = sorted(random.choice(len(dataset), min(most, len(dataset)), replace=False).tolist())

        def batch(items: range) -> _Batch:
            indices = chosen[items.start : items.stop]
            return self._batch([_name_of(dataset, i) for i in indices], real_pixels(dataset, indices), is_baseline)

        tag, span = ("Baseline images", (0.3, 0.4)) if is_baseline else ("Generated images", (0, 0.3))
        return sharding.batches(self._opts, batch, len(chosen), _BATCH, tag, span)

    def _batch(self, names: list[str], pixels: Tensor, is_baseline: bool) -> _Batch:
        rgb = over_grey(pixels)
        descriptors = Descriptors.of(rgb, self.detector, self._opts.device, with_mirrored=True)
        return _Batch(names, descriptors, previews(rgb), is_baseline)

    def compare(self, batches: Sequence[_Batch]) -> None:
        """Check these batches in one pass over the training set."""
        opts = self._opts
        images = [(batch, place) for batch in batches for place in range(len(batch.names))]
        is_member = torch.tensor([batch.is_baseline and not self._is_baseline_held_out for batch, _ in images])
        search = Search([batch.descriptors for batch in batches], is_member)

        def describe(items: range) -> Descriptors:
            return Descriptors.of(self._training_pixels(items), self.detector, opts.device, with_mirrored=False)

        for part in sharding.batches(opts, describe, len(self._training), _BATCH, "Real images", (0.4, 0.8)):
            search.add(part)
        matches = sharding.batches(
            opts, lambda items: [search.match(i) for i in items], len(images), _BATCH, "Compared", (0.8, 1)
        )
        for (batch, place), match in zip(images, itertools.chain.from_iterable(matches), strict=True):
            results = self.baseline if batch.is_baseline else self.samples
            results.add(CheckedImage(batch.names[place], match, batch.previews[place].clone()))

    def save(self) -> None:
        if picture := self._opts.picture:
            figure = draw_figure(self.samples, self.baseline, lambda i: previews(self._training_pixels([i]))[0])
            _copy_report.save(picture, figure, self.samples, self.baseline)

    def _training_pixels(self, items: Iterable[int]) -> Tensor:
        return over_grey(real_pixels(self._training, items))


def _detector(opts: MetricOptions) -> Any:
    """Load the detector. If any rank cannot, as when it is offline, return `None` on all, and compare pixels only."""
    try:
        sharding.on_all(opts, lambda: detectors.load("resnet18", opts.device).identity)
    except (Unavailable, sharding.Failed) as error:
        if opts.rank == 0:
            notify_once(f"Warning: memorisation compares pixels only, and will miss more copies. {error}")
        return None
    return detectors.load("resnet18", opts.device)


def _name_of(dataset: Any, index: int) -> str:
    """Return an image's file name, or its index if the dataset class has no names."""
    return dataset.name_of(index) if hasattr(dataset, "name_of") else f"image {index}"
