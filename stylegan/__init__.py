"""StyleGAN2 and StyleGAN3 as a library.

G = stylegan.load("network-snapshot-000100.pkl", device="auto")
for seed, pixels in enumerate(stylegan.generate(G, seeds=range(4))):
    stylegan.save_image(pixels, f"{seed}.png")
"""

import importlib
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stylegan.animation import interpolate, time_lapse
    from stylegan.directions import Edit, edit_offset, find_directions
    from stylegan.formats.video_file import write_video
    from stylegan.images import save_image, tile
    from stylegan.loading import export, load
    from stylegan.mixing import mix_styles, mixing_grid
    from stylegan.networks.precision import use_precision
    from stylegan.projection import project, read_target, tune
    from stylegan.sampling import generate, map_seeds, synthesize
    from stylegan.spectra import average_spectrum

__all__ = [
    "Edit",
    "average_spectrum",
    "edit_offset",
    "export",
    "find_directions",
    "generate",
    "interpolate",
    "load",
    "map_seeds",
    "mix_styles",
    "mixing_grid",
    "project",
    "read_target",
    "save_image",
    "synthesize",
    "tile",
    "time_lapse",
    "tune",
    "use_precision",
    "write_video",
]

_HOMES = {
    "Edit": "directions",
    "average_spectrum": "spectra",
    "edit_offset": "directions",
    "export": "loading",
    "find_directions": "directions",
    "generate": "sampling",
    "interpolate": "animation",
    "load": "loading",
    "map_seeds": "sampling",
    "mix_styles": "mixing",
    "mixing_grid": "mixing",
    "project": "projection",
    "read_target": "projection",
    "save_image": "images",
    "synthesize": "sampling",
    "tile": "images",
    "time_lapse": "animation",
    "tune": "projection",
    "use_precision": "networks.precision",
    "write_video": "formats.video_file",
}


def __getattr__(name: str) -> Any:
    """PyTorch takes seconds to import, so it waits until something needs it."""
    if name not in _HOMES:
        raise AttributeError(f"module 'stylegan' has no attribute {name!r}")
    return getattr(importlib.import_module(f"stylegan.{_HOMES[name]}"), name)


def _refuse_foreign_copies() -> None:
    """Forks of the reference carry packages of these names, and one in the working directory hides ours."""
    for package in ("dnnlib", "torch_utils"):
        spec = importlib.util.find_spec(package)
        if spec and spec.origin and Path(spec.origin).resolve().parents[1] != Path(__file__).resolve().parents[1]:
            raise ImportError(
                f"{spec.origin} hides the {package} package of Evergreen StyleGAN. "
                "Work in another folder, or take that one off PYTHONPATH."
            )


_refuse_foreign_copies()
