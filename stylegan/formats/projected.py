"""`projected_w.npz`: an array `w` of shape [N, num_ws, w_dim]."""

import os
import zipfile

import numpy as np

from dnnlib.errors import InputError


def read_projected_w(path: str | os.PathLike[str]) -> np.ndarray:
    advice = "It should be an .npz file with an array 'w' of shape [N, num_ws, w_dim]."
    try:
        with zipfile.ZipFile(path) as archive, archive.open("w.npy") as member:
            w = np.lib.format.read_array(member, allow_pickle=False).astype(np.float32)
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path}: {error}. {advice}") from error
    if w.ndim != 3 or len(w) == 0:
        raise InputError(f"The w in {path} has shape {list(w.shape)}. {advice}")
    return w
