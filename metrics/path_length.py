"""Perceptual path length: how much the image changes for a tiny step between two latents (Karras et al. 2019, 4.1)."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metrics import sharding
from metrics.features import as_rgb
from metrics.options import MetricOptions
from stylegan._shapes import image_size
from stylegan.perception import detectors

_STEP, _PAIRS = 1e-4, 2


def path_length(opts: MetricOptions, count: int, space: str, anywhere: bool, crop: bool) -> float:
    """Return the perceptual path length of `count` pairs of latents.

    It is measured in the `space` `z` or `w`, either `anywhere` on the path between them or at its end. With `crop`,
    only the region in which aligned faces lie is compared.
    """
    G, vgg = opts.G, detectors.load("vgg16", opts.device)

    def lengths(items: range) -> np.ndarray:
        start, end = opts.draw_latents(2 * len(items)).chunk(2)
        c, t = opts.draw_labels(len(items)), (torch.rand(len(items), 1) * anywhere).to(opts.device)
        if space == "w":
            first, last = G.mapping(start, c), G.mapping(end, c)
            ws = [torch.lerp(first, last, at[:, None]) for at in (t, t + _STEP)]
        else:
            ws = [G.mapping(slerp(start, end, at), c) for at in (t, t + _STEP)]
        redraw_noise(G)
        images = G.synthesis(torch.cat(ws), noise_mode="const", force_fp32=True, **opts.G_kwargs)
        if crop:
            height, width = images.shape[2:]
            images = images[:, :, 3 * height // 8 : 7 * height // 8, 2 * width // 8 : 6 * width // 8]
        images = F.avg_pool2d(images, max(min(image_size(G)) // 256, 1))
        if (shorter := min(images.shape[2:])) < 16:  # VGG halves an image four times.
            images = F.interpolate(images, [16 * length // shorter for length in images.shape[2:]], mode="bilinear")
        before, after = vgg(as_rgb((images + 1) * 127.5), resize_images=False, return_lpips=True).chunk(2)
        return ((before - after).square().sum(1) / _STEP**2).cpu().numpy()

    values = np.concatenate(list(sharding.batches(opts, lengths, count, _PAIRS, "Paths")))
    opts.facts |= {"detector": f"{vgg.identity}, {detectors.load('lpips', opts.device).identity}", "num_gen": count}
    low, high = np.percentile(values, 1, method="lower"), np.percentile(values, 99, method="higher")
    return float(values[(low <= values) & (values <= high)].mean())


def slerp(a: Tensor, b: Tensor, t: Tensor) -> Tensor:
    """Interpolate spherically from `a` to `b` by the fractions `t` [N, 1]. The results are unit vectors."""
    a, b = F.normalize(a), F.normalize(b)
    cosine = (a * b).sum(1, keepdim=True)
    angle = t * torch.acos(cosine.clamp(-1, 1))
    return a * angle.cos() + F.normalize(b - cosine * a) * angle.sin()


def redraw_noise(G: nn.Module) -> None:
    """Replace the stored noise inputs with new noise, which calls with `noise_mode="const"` then share."""
    for name, buffer in G.named_buffers():
        if name.endswith("noise_const"):
            buffer.normal_()
