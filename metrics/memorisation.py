"""Whether a generator copies its training pictures, as it will in the end if they are few."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from metrics import sharding
from metrics.features import as_rgb, generated_pixels, real_pixels
from metrics.options import MetricOptions
from stylegan.images import save_image, tile

_SIDE, _BATCH, _MAX_REALS = 32, 50, 20_000
_NEARER = 3  # A near-copy is this many times nearer to one training picture than to any other.
_ROWS, _GROUPS, _NEIGHBOURS = 8, 2, 3

Match = tuple[float, Tensor, Tensor, Tensor]
"""How like a copy a sample is, its pixels, its nearest training pictures, and which of those are mirrored."""


def share_of_copies(opts: MetricOptions, count: int) -> float:
    """Pixels are compared at 32 px, and a picture's mirror image counts as the picture.

    `opts.picture` gets the samples that are most like copies, each followed by its nearest training pictures.
    """
    with opts.dataset(use_labels=False, xflip=False) as dataset:
        total = min(len(dataset), _MAX_REALS)
        small = sharding.batches(
            opts, lambda items: _small(real_pixels(dataset, items)), total, _BATCH, "Real pictures"
        )
        # A picture that the set holds twice would be its own second neighbour.
        reals, originals = np.unique(torch.cat(list(small)).numpy(), axis=0, return_index=True)
        both_ways = torch.from_numpy(reals), torch.from_numpy(reals).flip(3)

        def matches(items: range) -> tuple[Tensor, list[Match]]:
            pixels = generated_pixels(opts, len(items)).cpu()
            points = _small(pixels).flatten(1)
            nearer_way, is_flipped = torch.stack([torch.cdist(points, way.flatten(1)) for way in both_ways]).min(0)
            distances, nearest = nearer_way.topk(min(_NEIGHBOURS, len(reals)), largest=False)
            ratios = distances[:, 0] / distances[:, min(1, len(reals) - 1)]
            best = ratios.argsort()[: _ROWS * _GROUPS].tolist()
            return ratios, [(float(ratios[i]), pixels[i].clone(), nearest[i], is_flipped[i, nearest[i]]) for i in best]

        copies = 0
        shown: list[Match] = []
        for ratios, candidates in sharding.batches(opts, matches, count, _BATCH, "Generated pictures"):
            copies += int((ratios < 1 / _NEARER).sum())
            shown = sorted([*shown, *candidates], key=lambda match: match[0])[: _ROWS * _GROUPS]

        def draw() -> None:
            cells = []
            for _, sample, nearest, is_flipped in shown:
                neighbours = (dataset[int(originals[index])][0] for index in nearest)
                cells += [
                    sample.numpy(),
                    *(x[:, :, ::-1] if flip else x for x, flip in zip(neighbours, is_flipped, strict=True)),
                ]
                cells.append(np.zeros_like(cells[-1]))
            if opts.picture:
                save_image(
                    tile(np.stack(cells).transpose(0, 2, 3, 1), _GROUPS * len(cells) // len(shown)), opts.picture
                )

        sharding.on_first(opts, draw)
    opts.facts |= {"detector": f"pixels at {_SIDE} px", "num_real": total, "num_gen": count}
    return copies / count


def _small(pixels: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(as_rgb(pixels) / 255, min(_SIDE, pixels.shape[2]))
