"""Make a looping video. The same as `stylegan video`, with the functions that scripts import from it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import stylegan
from stylegan_cli.video import video

if TYPE_CHECKING:
    import torch

_DEGREES = {"linear": 1, "quadratic": 2, "cubic": 3}


def gen_interp_video(
    G: Any,
    mp4: str,
    seeds: Sequence[int],
    shuffle_seed: int | None = None,
    w_frames: int = 240,
    kind: str = "cubic",
    grid_dims: tuple[int, int] = (1, 1),
    num_keyframes: int | None = None,
    wraps: int = 2,
    psi: float = 1,
    device: object = None,
    bitrate: str | int = "12M",
) -> None:
    """`stylegan.interpolate` into a file. It runs where `G` is, whatever `device` says."""
    from stylegan.tools.animation import keyframe_seeds

    if kind not in _DEGREES:
        raise ValueError(f"kind must be one of {', '.join(_DEGREES)}, not {kind!r}")
    keyframes = keyframe_seeds(seeds, grid_dims, num_keyframes, shuffle_seed)
    path: dict[str, Any] = {"w_frames": w_frames, "degree": _DEGREES[kind], "wraps": wraps}
    frames = stylegan.interpolate(G, keyframes, columns=grid_dims[0], truncation_psi=psi, **path)
    stylegan.write_video(mp4, frames, bit_rate=int(float(str(bitrate).upper().replace("K", "e3").replace("M", "e6"))))


def layout_grid(
    img: "torch.Tensor",
    grid_w: int | None = None,
    grid_h: int = 1,
    float_to_uint8: bool = True,
    chw_to_hwc: bool = True,
    to_numpy: bool = True,
) -> Any:
    """An NCHW batch as one image, row by row."""
    import torch

    from stylegan.images import quantise

    rows = (quantise(img) if float_to_uint8 else img).unflatten(0, (grid_h, grid_w or -1))
    grid = torch.cat([torch.cat(list(row), dim=2) for row in rows], dim=1).movedim(0, 2 if chw_to_hwc else 0)
    return grid.cpu().numpy() if to_numpy else grid


if __name__ == "__main__":
    video()
