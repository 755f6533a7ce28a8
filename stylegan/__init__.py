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
    from stylegan.images import save_image, tile
    from stylegan.loading import export, load
    from stylegan.networks.precision import use_precision
    from stylegan.sampling import generate, synthesize

__all__ = ["export", "generate", "load", "save_image", "synthesize", "tile", "use_precision"]

_HOMES = {
    "export": "loading",
    "generate": "sampling",
    "load": "loading",
    "save_image": "images",
    "synthesize": "sampling",
    "tile": "images",
    "use_precision": "networks.precision",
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
