"""Points of W that the user supplies."""

import numpy as np
import torch
from torch import Tensor

from dnnlib.errors import UserError
from stylegan._protocol import Generator


def one_point(G: Generator, w: Tensor | np.ndarray) -> Tensor:
    """Return `w` as float32 [num_ws, w_dim] on the CPU. It may be a batch of one, or one row for all styles."""
    if tuple(w.shape) not in ((G.w_dim,), (1, G.w_dim), (G.num_ws, G.w_dim), (1, G.num_ws, G.w_dim)):
        raise UserError(
            f"A point of this network's W has the shape [{G.num_ws}, {G.w_dim}], not {list(w.shape)}. "
            "Give one point at a time, and use the network that it was made for."
        )
    return torch.as_tensor(w).detach().float().cpu().reshape(-1, G.w_dim).expand(G.num_ws, -1)
