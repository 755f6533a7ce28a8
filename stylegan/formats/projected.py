"""Reads points and directions in W from `projected_w.npz` and from the files of other projectors and encoders."""

import os

import numpy as np
from torch import Tensor

from dnnlib.errors import InputError
from stylegan._protocol import Generator
from stylegan.formats.arrays_file import read_sole_array, write_arrays

_NAMES = ("w", "dlatents")
_ADVICE = (
    "It should be an .npz, .npy or .pt file with an array of shape [w_dim], [num_ws, w_dim] or [N, num_ws, w_dim]."
)


def read_projected_w(path: str | os.PathLike[str]) -> np.ndarray:
    """Read w vectors as [N, rows, w_dim]. A single row applies to all layers of a network."""
    return _with_three_axes(_read(path))


def read_points(path: str | os.PathLike[str], G: Generator) -> np.ndarray:
    """Read w vectors as [N, num_ws, w_dim]. Raises `InputError` if they do not fit `G`."""
    stored = _read(path)
    _, rows, width = (ws := _with_three_axes(stored)).shape
    if rows not in (1, G.num_ws) or width != G.w_dim:
        # A matrix could also be a list of points, but then one made for a deeper network would pass unnoticed.
        is_matrix = stored.ndim == 2 and width == G.w_dim
        raise InputError(
            f"This network takes w of shape [N, {G.num_ws}, {G.w_dim}], and {path} has {list(stored.shape)}. "
            "Use the network that the file was made for."
            + (f" If its rows are separate points, save them as [{rows}, 1, {width}]." if is_matrix else "")
        )
    return ws.repeat(G.num_ws // rows, axis=1)


def read_direction(path: str | os.PathLike[str], G: Generator) -> np.ndarray:
    """Read one direction as [1, num_ws, w_dim], the shape that `Edit` takes."""
    if len(directions := read_points(path, G)) > 1:
        raise InputError(f"{path} holds {len(directions)} directions. Save the one that you want in a file of its own.")
    return directions


def _read(path: str | os.PathLike[str]) -> np.ndarray:
    name, w = read_sole_array(path, _NAMES, _ADVICE)
    if name in ("z", "zs"):
        raise InputError(f"{path} holds z, the input of the mapping network. Save what G.mapping makes of it, as w.")
    if not 1 <= w.ndim <= 3 or not w.size:
        raise InputError(f"The w in {path} has shape {list(w.shape)}. {_ADVICE}")
    return w


def _with_three_axes(w: np.ndarray) -> np.ndarray:
    return w.reshape((1,) * (3 - w.ndim) + w.shape)


def write_projected_w(path: str | os.PathLike[str], ws: Tensor) -> None:
    """Write `ws` [N, num_ws, w_dim] to an `.npz` file under the name `w`, as NVIDIA's projector does."""
    write_arrays(path, w=ws.detach().float().cpu().numpy())
