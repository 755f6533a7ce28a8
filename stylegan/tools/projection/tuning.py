"""Pivotal tuning (Roich et al. 2021): fine-tuning a generator until a fixed w reproduces the target."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stylegan._protocol import Generator
from stylegan.tools.projection.search import finite
from stylegan.tools.projection.target import Distance


@torch.enable_grad()
def tune(
    G: Generator,
    ws: Tensor | np.ndarray,
    target: np.ndarray,
    steps: int = 350,
    *,
    loss: str = "lpips",
    rate: float = 3e-4,
    progress: Callable[[float], object] = lambda distance: None,
) -> Any:
    """Fine-tune a copy of the generator until one point of W reproduces an image (pivotal tuning).

    Use this after `project`, to recover the detail that no w can produce. The copy's other images change a little too.

    Args:
        G: The generator.
        ws: The point, `[1, num_ws, w_dim]`, as `project` finds it.
        target: The image to match, as `read_target` returns it.
        steps: How many steps of Adam to take.
        loss: The network that compares images: `lpips`, or `resnet18`, which is a much smaller download.
        rate: The learning rate.
        progress: Called with the distance after each step.

    Returns:
        The tuned copy. `G` is not changed.
    """
    distance, G = Distance(G, target, loss), copy.deepcopy(G).eval()
    ws = torch.as_tensor(ws).to(distance.image)
    optimizer = torch.optim.Adam(G.synthesis.requires_grad_(True).parameters(), rate)
    for _ in range(steps):
        image = G.synthesis(ws, noise_mode="const", force_fp32=True)
        error = distance(image) + F.mse_loss(image, distance.image)
        error.backward()
        optimizer.step()
        optimizer.zero_grad()
        progress(finite(error))
    return G.requires_grad_(False)
