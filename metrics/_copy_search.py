"""Finding copies: images that are much nearer to one training image than to the others, in pixels or in features.

Every image is reduced to a thumbnail. One pass over the training set finds each thumbnail's nearest neighbours, by
detector features and by coarse layout. The pixels of those neighbours are then compared under the shift, blur and
mirroring that fit best. The distance to the nearest one is divided by a reference distance, that to the third nearest.
"""

import hashlib
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

SIDE = 32
REPORTED_NEIGHBOURS = 3  # The last of them gives the reference distance, so one near-duplicate cannot hide a copy.

_CANDIDATES = 6  # Neighbours kept for each embedding.
_MAX_SHIFT = 4  # In thumbnail pixels.
# Gaussian standard deviations, in thumbnail pixels. The smallest also interpolates half-pixel shifts.
_BLURS = (0.7, 1.2, 1.7, 2.2)

# An image is a copy if its distance ratio is below this. docs/metrics.md says how the value was chosen.
_COPY_RATIO = 0.5
# The reference distance is at least this, so that a copy is found even among nearly equal frames of a video.
_MIN_PIXEL_REFERENCE, _MIN_FEATURE_REFERENCE = 0.1, 0.01


def over_grey(pixels: Tensor) -> Tensor:
    """Convert uint8 NCHW images to RGB. Transparent pixels go over grey, on which both white and black show."""
    if pixels.shape[1] == 4:
        return (128 + (pixels[:, :3].float() - 128) * (pixels[:, 3:] / 255)).round().byte()
    return pixels.expand(-1, 3, -1, -1)


def resized(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    return F.interpolate(pixels, size, mode="bilinear", antialias=True)


def _sampler(blur: float, places: Tensor) -> Tensor:
    """Return weights [..., SIDE] that sample a blurred row or column at `places`, which may be fractional."""
    weights = (-0.5 * ((places[..., None] - torch.arange(SIDE)) / blur).square()).softmax(-1)
    return weights.where(weights > 1e-6, 0)  # Denormal numbers would make every product slow.


def _normalised(pixels: Tensor) -> Tensor:
    """Flatten [..., C, H, W] to unit vectors, which removes brightness and contrast. A blank image gives zeros."""
    return F.normalize((pixels - pixels.mean((-2, -1), keepdim=True)).flatten(-3), dim=-1, eps=1)


def _content_key(thumbnail: Tensor) -> int:
    """Hash a thumbnail, with the same result for its mirror image."""
    canonical = min(thumbnail.numpy().tobytes(), thumbnail.flip(2).numpy().tobytes())
    return int.from_bytes(hashlib.blake2b(canonical, digest_size=7).digest())


def _embed(thumbnails: Tensor, detector: Any, device: torch.device) -> list[Tensor]:
    """Return the unit vectors that are searched: the coarse layout and, if there is a detector, its features."""
    spaces = [_normalised(F.avg_pool2d(thumbnails.float(), 4))]
    if detector is not None:
        # Otherwise the features would tell a sharp image from its blurred copy.
        soften = _sampler(1.0, torch.arange(SIDE))
        features = detector.textures((soften @ thumbnails.float() @ soften.T).to(device))
        spaces.append(F.normalize(features).cpu())
    return spaces


class Descriptors(NamedTuple):
    """A batch of images in the form that the search compares."""

    thumbnails: Tensor  # uint8 [N, 3, SIDE, SIDE].
    keys: Tensor  # [N], equal for equal thumbnails.
    embeddings: list[Tensor]  # Each is [N, orientations, D]: for the image as it is, and optionally mirrored.

    @classmethod
    def of(cls, rgb: Tensor, detector: Any, device: torch.device, with_mirrored: bool) -> Self:
        thumbnails = resized(rgb, (SIDE, SIDE)).contiguous()
        orientations = [
            _embed(view, detector, device) for view in (thumbnails, thumbnails.flip(3))[: 1 + with_mirrored]
        ]
        keys = torch.tensor([_content_key(thumbnail) for thumbnail in thumbnails])
        return cls(thumbnails, keys, [torch.stack(space, 1) for space in zip(*orientations, strict=True)])


class Match(NamedTuple):
    """An image's nearest training images, and its distance ratios. The lower a ratio, the likelier a copy."""

    pixel_ratio: float
    feature_ratio: float | None
    neighbours: list[tuple[int, bool]]  # The nearest first: its index, and whether it is mirrored.

    @property
    def score(self) -> float:
        """The lower of the ratios, scaled so that a copy scores below 1."""
        return min(self.pixel_ratio, torch.inf if self.feature_ratio is None else self.feature_ratio) / _COPY_RATIO


class Search:
    """Finds the nearest neighbours of some images while the training set is streamed past, in constant memory.

    Duplicates in the training set count once. Images that `is_member` marks belong to the training set themselves, and
    are compared only with the rest of it.
    """

    def __init__(self, parts: list[Descriptors], is_member: Tensor) -> None:
        self._thumbnails = torch.cat([part.thumbnails for part in parts])
        self._own_keys = torch.cat([part.keys for part in parts]).where(is_member, -1)
        self._embeddings = [torch.cat(space) for space in zip(*(part.embeddings for part in parts), strict=True)]
        shape = len(self._embeddings), len(self._thumbnails), _CANDIDATES
        self._distances, self._keys = torch.full(shape, torch.inf), torch.full(shape, -1)
        self._is_mirrored = torch.zeros(shape, dtype=torch.bool)
        self._neighbours: dict[int, tuple[int, Tensor]] = {}  # By key: the index and the thumbnail.
        self._seen = 0

        window = torch.arange(_MAX_SHIFT, SIDE - _MAX_SHIFT)
        shifts = torch.arange(-2 * _MAX_SHIFT, 2 * _MAX_SHIFT + 1) / 2
        self._shifting = _sampler(_BLURS[0], shifts[:, None] + window)
        self._blurring = torch.stack([_sampler(blur, window) for blur in _BLURS])[:, None]

    def add(self, training: Descriptors) -> None:
        """Compare with the next batch of the training set."""
        is_new = torch.zeros(len(training.keys), dtype=torch.bool)
        for place, key in enumerate(training.keys.tolist()):
            if key not in self._neighbours:
                is_new[place] = True
                self._neighbours[key] = self._seen + place, training.thumbnails[place].clone()
        self._seen += len(training.keys)

        pairs = zip(self._embeddings, training.embeddings, strict=True)
        # A batched `cdist` is slower.
        pairwise = [torch.cdist(ours.flatten(0, 1), theirs[:, 0]) for ours, theirs in pairs]
        distances, orientations = torch.stack(pairwise).unflatten(1, (-1, 2)).min(2)
        distances.masked_fill_(~is_new | (self._own_keys[:, None] == training.keys), torch.inf)
        self._distances, order = torch.cat([self._distances, distances], 2).topk(_CANDIDATES, largest=False)
        self._keys = torch.cat([self._keys, training.keys.expand_as(orientations)], 2).gather(2, order)
        self._keys.masked_fill_(self._distances.isinf(), -1)
        self._is_mirrored = torch.cat([self._is_mirrored, orientations == 1], 2).gather(2, order)
        self._neighbours = {key: self._neighbours[key] for key in self._keys.unique().tolist() if key >= 0}

    def match(self, place: int) -> Match:
        """Return the result for image number `place`, after the whole training set has been added."""
        keys = [key for key in self._keys[:, place].unique().tolist() if key >= 0]
        if not keys:  # It is the set's only image.
            return Match(1, None, [])
        candidates = torch.stack([self._neighbours[key][1] for key in keys])
        distances, is_mirrored = self._aligned_distances(self._thumbnails[place], candidates)
        order = distances.argsort()[:REPORTED_NEIGHBOURS].tolist()
        neighbours = [(self._neighbours[keys[i]][0], bool(is_mirrored[i])) for i in order]
        by_pixels = Match(_ratio(distances[order], _MIN_PIXEL_REFERENCE), None, neighbours)
        if len(self._embeddings) == 1:
            return by_pixels

        count = min(REPORTED_NEIGHBOURS, len(keys))
        both = by_pixels._replace(feature_ratio=_ratio(self._distances[1, place, :count], _MIN_FEATURE_REFERENCE))
        # Pixels are better at identifying which image was copied.
        if by_pixels.score < 1 or both.score == by_pixels.score:
            return both
        nearest = zip(self._keys[1, place, :count].tolist(), self._is_mirrored[1, place].tolist(), strict=False)
        return both._replace(neighbours=[(self._neighbours[key][0], mirrored) for key, mirrored in nearest])

    def _aligned_distances(self, thumbnail: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """Return the best-aligned distance to each candidate, and whether mirroring fits best. Borders are ignored."""
        shifted = torch.einsum("aiy,cyx,bjx->abcij", self._shifting, thumbnail.float(), self._shifting)
        blurred = self._blurring @ candidates[:, None].float() @ self._blurring.mT
        variants = _normalised(torch.stack([blurred, blurred.flip(-1)], 1))  # [candidates, orientations, blurs, D]
        correlations, orientations = (variants @ _normalised(shifted).flatten(0, 1).T).amax((2, 3)).max(1)
        # A blank image correlates with nothing, and so is far from everything.
        return (2 - 2 * correlations).clamp(min=0).sqrt(), orientations == 1


def _ratio(ascending: Tensor, min_reference: float) -> float:
    return float(ascending[0]) / max(float(ascending[-1]), min_reference)
