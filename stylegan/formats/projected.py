"""`projected_w.npz`: an array `w` of shape [N, num_ws, w_dim]."""

import os

import numpy as np
from torch import Tensor

from dnnlib.errors import InputError
from stylegan.formats.arrays_file import read_array, write_arrays


def read_projected_w(path: str | os.PathLike[str]) -> np.ndarray:
    advice = "It should be an .npz file with an array 'w' of shape [N, num_ws, w_dim]."
    w = read_array(path, "w", advice).astype(np.float32)
    if w.ndim != 3 or len(w) == 0:
        raise InputError(f"The w in {path} has shape {list(w.shape)}. {advice}")
    return w


def write_projected_w(path: str | os.PathLike[str], ws: Tensor) -> None:
    write_arrays(path, w=ws.detach().float().cpu().numpy())
