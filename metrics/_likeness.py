"""How like a copy a picture is: much nearer to one training picture than to the others, in pixels or in features.

Every picture is reduced to a thumbnail. One pass over the training set finds each one's neighbours, by features and by
a coarse layout. Their pixels are then compared closely, under the shift, blur and mirroring that fit best.
"""

import hashlib
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

SIDE = 32
SHOWN = 3  # A verdict names this many neighbours. The last is the yardstick, so one near-duplicate hides no copy.

_KEPT = 6  # Neighbours in each space.
_REACH = 4  # The largest shift, in the thumbnail's pixels.
_BLURS = (0.7, 1.2, 1.7, 2.2)  # Gaussian deviations, in the same pixels. The least also interpolates half-pixel shifts.

# A copy's nearest neighbour is less than this share of the yardstick away. docs/metrics.md says how it was chosen.
_LIMIT = 0.5
# No yardstick is shorter than this, so that a close copy is found even among nearly equal frames of a video.
_LEAST_PIXEL_YARDSTICK, _LEAST_FEATURE_YARDSTICK = 0.1, 0.01


def flattened(pixels: Tensor) -> Tensor:
    """uint8 NCHW as RGB. Transparency is put over grey, on which both white and black drawings show."""
    if pixels.shape[1] == 4:
        return (128 + (pixels[:, :3].float() - 128) * (pixels[:, 3:] / 255)).round().byte()
    return pixels.expand(-1, 3, -1, -1)


def resized(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    return F.interpolate(pixels, size, mode="bilinear", antialias=True)


def _sampler(blur: float, places: Tensor) -> Tensor:
    """Weights [..., SIDE] that read a blurred row or column at `places`, which need not be whole numbers."""
    weights = (-0.5 * ((places[..., None] - torch.arange(SIDE)) / blur).square()).softmax(-1)
    return weights.where(weights > 1e-6, 0)  # Denormal numbers would make every product slow.


def _patterns(pixels: Tensor) -> Tensor:
    """[..., C, H, W] as unit vectors, without brightness and contrast. A blank picture gives zeros."""
    return F.normalize((pixels - pixels.mean((-2, -1), keepdim=True)).flatten(-3), dim=-1, eps=1)


def _content_key(thumbnail: Tensor) -> int:
    """The same for a picture and its mirror image."""
    either_way = min(thumbnail.numpy().tobytes(), thumbnail.flip(2).numpy().tobytes())
    return int.from_bytes(hashlib.blake2b(either_way, digest_size=7).digest())


def _points(thumbnails: Tensor, detector: Any, device: torch.device) -> list[Tensor]:
    """Unit vectors in each space that is searched: the coarse layout and, with a detector, features."""
    spaces = [_patterns(F.avg_pool2d(thumbnails.float(), 4))]
    if detector is not None:
        soften = _sampler(1.0, torch.arange(SIDE))  # Or the features would tell a sharp picture from a blurred one.
        features = detector.textures((soften @ thumbnails.float() @ soften.T).to(device))
        spaces.append(F.normalize(features).cpu())
    return spaces


class Described(NamedTuple):
    """Pictures, as the search needs them."""

    thumbnails: Tensor  # uint8 [N, 3, SIDE, SIDE].
    keys: Tensor  # [N], equal for equal thumbnails.
    points: list[Tensor]  # For each space [N, ways, D]: as the picture is, and perhaps mirrored.

    @classmethod
    def of(cls, rgb: Tensor, detector: Any, device: torch.device, both_ways: bool) -> Self:
        thumbnails = resized(rgb, (SIDE, SIDE)).contiguous()
        ways = [_points(way, detector, device) for way in (thumbnails, thumbnails.flip(3))[: 1 + both_ways]]
        keys = torch.tensor([_content_key(thumbnail) for thumbnail in thumbnails])
        return cls(thumbnails, keys, [torch.stack(space, 1) for space in zip(*ways, strict=True)])


class Verdict(NamedTuple):
    """Each ratio is the distance to the nearest training picture, over the yardstick. Lower is more like a copy."""

    pixel_ratio: float
    feature_ratio: float | None
    neighbours: list[tuple[int, bool]]  # The nearest first: its index, and whether it is mirrored.

    @property
    def score(self) -> float:
        """Below 1 for a copy."""
        return min(self.pixel_ratio, torch.inf if self.feature_ratio is None else self.feature_ratio) / _LIMIT


class Search:
    """The neighbours of some pictures in a training set that passes by. Memory does not grow with that set.

    A picture that the set holds twice counts once. Those that `is_member` marks are of the set, and are judged against
    the rest of it.
    """

    def __init__(self, parts: list[Described], is_member: Tensor) -> None:
        self._thumbnails = torch.cat([part.thumbnails for part in parts])
        self._own_keys = torch.cat([part.keys for part in parts]).where(is_member, -1)
        self._points = [torch.cat(space) for space in zip(*(part.points for part in parts), strict=True)]
        shape = len(self._points), len(self._thumbnails), _KEPT
        self._distances, self._keys = torch.full(shape, torch.inf), torch.full(shape, -1)
        self._is_mirrored = torch.zeros(shape, dtype=torch.bool)
        self._neighbours: dict[int, tuple[int, Tensor]] = {}  # By key: the index and the thumbnail.
        self._seen = 0

        window = torch.arange(_REACH, SIDE - _REACH)
        shifts = torch.arange(-2 * _REACH, 2 * _REACH + 1) / 2
        self._shifting = _sampler(_BLURS[0], shifts[:, None] + window)
        self._blurring = torch.stack([_sampler(blur, window) for blur in _BLURS])[:, None]

    def add(self, training: Described) -> None:
        """The next pictures of the training set."""
        is_new = torch.zeros(len(training.keys), dtype=torch.bool)
        for place, key in enumerate(training.keys.tolist()):
            if key not in self._neighbours:
                is_new[place] = True
                self._neighbours[key] = self._seen + place, training.thumbnails[place].clone()
        self._seen += len(training.keys)

        pairs = zip(self._points, training.points, strict=True)
        apart = [torch.cdist(ours.flatten(0, 1), theirs[:, 0]) for ours, theirs in pairs]  # A batched one is slow.
        distances, ways = torch.stack(apart).unflatten(1, (-1, 2)).min(2)
        distances.masked_fill_(~is_new | (self._own_keys[:, None] == training.keys), torch.inf)
        self._distances, order = torch.cat([self._distances, distances], 2).topk(_KEPT, largest=False)
        self._keys = torch.cat([self._keys, training.keys.expand_as(ways)], 2).gather(2, order)
        self._keys.masked_fill_(self._distances.isinf(), -1)
        self._is_mirrored = torch.cat([self._is_mirrored, ways == 1], 2).gather(2, order)
        self._neighbours = {key: self._neighbours[key] for key in self._keys.unique().tolist() if key >= 0}

    def verdict(self, place: int) -> Verdict:
        """Of one picture, once the whole training set has passed."""
        keys = [key for key in self._keys[:, place].unique().tolist() if key >= 0]
        if not keys:  # It is the set's only picture.
            return Verdict(1, None, [])
        candidates = torch.stack([self._neighbours[key][1] for key in keys])
        distances, is_mirrored = self._aligned_distances(self._thumbnails[place], candidates)
        order = distances.argsort()[:SHOWN].tolist()
        neighbours = [(self._neighbours[keys[i]][0], bool(is_mirrored[i])) for i in order]
        by_pixels = Verdict(_ratio(distances[order], _LEAST_PIXEL_YARDSTICK), None, neighbours)
        if len(self._points) == 1:
            return by_pixels

        count = min(SHOWN, len(keys))
        both = by_pixels._replace(feature_ratio=_ratio(self._distances[1, place, :count], _LEAST_FEATURE_YARDSTICK))
        if by_pixels.score < 1 or both.score == by_pixels.score:  # Pixels tell better which picture was copied.
            return both
        nearest = zip(self._keys[1, place, :count].tolist(), self._is_mirrored[1, place].tolist(), strict=False)
        return both._replace(neighbours=[(self._neighbours[key][0], mirrored) for key, mirrored in nearest])

    def _aligned_distances(self, thumbnail: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """To the middle of each candidate, which leaves out what a shift brings in. And whether mirrored fits best."""
        shifted = torch.einsum("aiy,cyx,bjx->abcij", self._shifting, thumbnail.float(), self._shifting)
        blurred = self._blurring @ candidates[:, None].float() @ self._blurring.mT
        variants = _patterns(torch.stack([blurred, blurred.flip(-1)], 1))  # [candidates, ways, blurs, D]
        correlations, ways = (variants @ _patterns(shifted).flatten(0, 1).T).amax((2, 3)).max(1)
        # A blank picture correlates with nothing, and so is far from everything.
        return (2 - 2 * correlations).clamp(min=0).sqrt(), ways == 1


def _ratio(ascending: Tensor, least_yardstick: float) -> float:
    return float(ascending[0]) / max(float(ascending[-1]), least_yardstick)
